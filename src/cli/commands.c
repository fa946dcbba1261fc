#include "cli/commands.h"

#include "attention/decoder.h"
#include "cli/console.h"
#include "cli/hint.h"
#include "files/write.h"
#include "io/read.h"
#include "os/file.h"
#include "passes/passes.h"
#include "target/file.h"

#include <unistd.h>

Model *open_model(const char *path, Error *err)
{
    int lock = lock_against_commits(path);
    Model *model = read_model(path, err);
    if (lock >= 0)
        close(lock);
    if (model)
        infer_shapes(model);
    else
        hint_at_model(path, err);
    return model;
}

bool tidy_model(Model *model, Error *err)
{
    const char *pass = "clean-up";
    Ledger ledger = {0};
    bool ok = run_pipeline(pipeline(), &(Selection){.only = {.at = &pass, .count = 1}}, model,
                           &(Settings){0}, &ledger, err);
    arena_free(&ledger.arena);
    return ok;
}

Workers workers_for(const Options *options)
{
    return (Workers){.threads = options->threads ? (int)options->threads : os_processors()};
}

VerifyOptions verify_options(const Options *options)
{
    return (VerifyOptions){.library = options->ort_library,
                           .ops_library = options->ops_library,
                           .tolerance = options->tolerance,
                           .threads = workers_for(options).threads};
}

static Status dispatch(const Options *options, Arena *arena, Error *err)
{
    static CommandFunction *const functions[] = {[REWRITE] = run_rewrite,
                                                 [LIST] = run_list,
                                                 [INSPECT] = run_inspect,
                                                 [DIFF] = run_diff,
                                                 [VERIFY] = run_verify};
    if (options->command == HELP || options->command == SHOW_VERSION) {
        Buffer text = {0};
        buffer_printf(&text, "%s",
                      options->command == HELP ? usage : "rewrite " PROJECT_VERSION "\n");
        return print_result(&text, err) ? DONE : TROUBLE;
    }
    Table table = builtin_table(arena);
    EACH (path, options->ep_files)
        if (!read_table_file(&table, *path, err))
            return TROUBLE;
    return functions[options->command](options, &table, err);
}

Status run_command(int argc, char **argv, Error *err)
{
    Arena arena = {0};
    Options options;
    Status status = parse_options(argc, argv, &arena, &options, err)
                        ? dispatch(&options, &arena, err)
                        : TROUBLE;
    arena_free(&arena);
    return status;
}
