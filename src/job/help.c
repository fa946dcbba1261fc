/* rewrite --help, and rewrite --version */
#include "job/commands.h"

static const char usage[] =
    "Usage: rewrite [OPTIONS] MODEL.onnx\n"
    "  or:  rewrite inspect MODEL.onnx [--graph] [--json]\n"
    "  or:  rewrite diff A.onnx B.onnx [--json] [--html FILE] [--markdown FILE]\n"
    "  or:  rewrite verify A.onnx B.onnx [--json] [--ep NAME] [VERIFICATION OPTIONS]\n"
    "  or:  rewrite list eps|features|passes [--json]\n"
    "\n"
    "Makes an exported ONNX language model run faster on ONNX Runtime.\n"
    "\n"
    "  -o, --output FILE     where to write; default: MODEL.rewritten.onnx; may be the input\n"
    "  --features A,B        turn on optional passes; see 'rewrite list features'\n"
    "  --ep NAME             the execution provider; default: cpu, or cuda if an option calls for "
    "it\n"
    "  --ort-version X.Y     the ONNX Runtime that will load the result; default: 1.24\n"
    "  --ep-file FILE.json   add or change providers, in the form of 'rewrite list eps --json'\n"
    "  --skip PASS,...       do not run these passes; see 'rewrite list passes'\n"
    "  --only PASS,...       run no other passes\n"
    "  --padding any|right   'right' omits the nodes that support left-padded batches\n"
    "  --max-seq-len N       the length of a static KV cache and of new RoPE tables;\n"
    "                        default: from config.json, or 32768\n"
    "  --dtype f16|bf16|f32  convert weights, activations and the KV cache\n"
    "  --keep-io-types       with --dtype: inputs and outputs keep their types\n"
    "  --dtype-exclude GLOB  do not convert these nodes, weights or operator types\n"
    "  --quantize FORMAT     quantize weights to int4, int8, mxfp4, nvfp4 or mxfp8;\n"
    "                        with split-k also to int3, int5 or int6\n"
    "  --block-size N        weights per scale, for the integer formats; default: 32\n"
    "  --symmetric           no zero points, which the fastest kernels on CUDA require\n"
    "  --accuracy-level N    that attribute of MatMulNBits; default: 4 on the CPU, else none\n"
    "  --quantize-as ROLE|GLOB=FORMAT[:BLOCK]  another format for some weights, as in head=int8\n"
    "  --quantize-exclude GLOB  do not quantize these weights or nodes\n"
    "  --calibrate           round better, by running the model on text that it samples itself,\n"
    "                        or on --tokens or --inputs; needs ONNX Runtime and OpenBLAS\n"
    "  --max-size SIZE       with --calibrate: add bits where they matter most, up to e.g. 105MB\n"
    "  --save-statistics FILE  keep what --calibrate measured\n"
    "  --statistics FILE     calibrate from such a file\n"
    "  --kv-cache-scale-file FILE.json  calibrated scales for fp8-kv-cache\n"
    "  --link-weights        point at the input's external data file instead of copying from it\n"
    "  --dry-run             write no model\n"
    "  --explain             name the nodes to which a pass was not applied, and say why\n"
    "  --diff                print what changed\n"
    "  --html FILE           write what changed, and the verification, as a web page\n"
    "  --markdown FILE       write the summary, the checks and the diff for a pull request\n"
    "  --report FILE|-       write a JSON report\n"
    "  --verify              run the result and the input on ONNX Runtime; fail if they differ\n"
    "  --require PASS,...    fail unless each pass applies everywhere it could, and at least once\n"
    "  --strict              fail on a warning\n"
    "  --threads N           default: the number of processors\n"
    "  -q, --quiet           print no summary and no progress bar\n"
    "  -h, --help            print this help\n"
    "  --version             print the version\n"
    "\n";

static const char verification_usage[] =
    "Verification options, for 'rewrite verify' and --verify:\n"
    "  --max-kl X            fail if the mean KL divergence of the predictions is above X\n"
    "  --tokens FILE         token ids to measure quality on; default: text that the input "
    "samples\n"
    "  --input-shape NAME=1,3,224,224  the sizes of an input, or as NAME=N of a named axis\n"
    "  --inputs PATH         also run these: a .npy file, NAME=FILE, or a test_data_set folder\n"
    "  --assume ID,...       accept a difference in calls that break these assumptions\n"
    "  --tolerance X         the largest relative error that passes; default: by the types\n"
    "  --weight-tolerance X  widen the bounds on a weight's rounding X times; inf fails no weight\n"
    "  --ort-lib FILE        the libonnxruntime to run on; default: the system's, else Python's\n"
    "  --ops-lib FILE        the librewrite_ops.so to run with; default: this program's own\n"
    "\n"
    "Exit status: 0 success; 1 a check failed; 2 an error. With 1 or 2, no model is written.\n";

static rewrite_status output_strings(Job *job, const char *first, const char *second)
{
    Buffer text = {0};
    buffer_printf(&text, "%s%s", first, second);
    return status_of(job_output(job, &text));
}

rewrite_status run_help(Job *job)
{
    return output_strings(job, usage, verification_usage);
}

rewrite_status run_version(Job *job)
{
    return output_strings(job, "rewrite ", PROJECT_VERSION "\n");
}
