#include "measure/bench.h"

#include "verify/twin.h"

bool bench_open(Bench *bench)
{
    const VerifyOptions *options = bench->options;
    bench->runtime = runtime_open(options->library, options->workers.threads, bench->err);
    if (bench->runtime)
        bench->cpu = cpu_of(bench->runtime, options->table);
    return bench->runtime != NULL;
}

void bench_close(Bench *bench)
{
    if (bench->runtime)
        runtime_close(bench->runtime);
    bench->runtime = NULL;
}

Model *open_in_f32(const Bench *bench, const char *file)
{
    return open_own_twin(file, true, bench->cpu, bench->options->workers, bench->err);
}

bool bench_load(const Bench *bench, const Model *model, const CallPlan *plan, Callee *callee)
{
    runtime_unload(bench->runtime);
    *callee =
        (Callee){.runtime = bench->runtime, .graph = model->graph, .plan = plan, .err = bench->err};
    const char *path =
        scratch_write_model(&bench->scratch->twin, model, &bench->options->workers, bench->err);
    return path && (runtime_load(bench->runtime, path, (SessionSettings){.optimizes = true},
                                 bench->err) == LOADED ||
                    fail_in(bench->err, "ONNX Runtime %s cannot load it in f32",
                            runtime_version(bench->runtime)));
}
