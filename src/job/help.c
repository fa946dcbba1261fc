/* rewrite --help, and rewrite --version */
#include "job/commands.h"

static const char usage[] =
    "Usage: rewrite [OPTIONS] MODEL.onnx\n"
    "  or:  rewrite inspect MODEL.onnx [--graph] [--json]\n"
    "  or:  rewrite diff A.onnx B.onnx [--json] [--html FILE]\n"
    "  or:  rewrite verify A.onnx B.onnx [--json] [--tolerance X] [--ort-lib FILE] [--ops-lib "
    "FILE]\n"
    "  or:  rewrite list eps|features|passes [--json]\n"
    "\n"
    "Rewrites an exported decoder for an ONNX Runtime execution provider (EP).\n"
    "\n"
    "  -o, --output FILE     default: MODEL.rewritten.onnx; naming the input rewrites in place\n"
    "  --features A,B        opt-in rewrites; see 'rewrite list features'\n"
    "  --ep NAME             default: cuda if a feature needs it, else cpu\n"
    "  --ort-version X.Y     the runtime that will load the result; default: 1.24\n"
    "  --ep-file FILE.json   adds or overrides rows of 'rewrite list eps --json'\n"
    "  --skip PASS,...       see 'rewrite list passes'\n"
    "  --only PASS,...       run no other pass\n"
    "  --padding any|right   'right' leaves out the support for left-padded batches\n"
    "  --max-seq-len N       of a static cache and rotary tables; default: config.json's, or "
    "32768\n"
    "  --dtype f16|bf16|f32  convert weights, activations and the cache\n"
    "  --keep-io-types       with --dtype: inputs and outputs keep their types\n"
    "  --dtype-exclude GLOB  nodes, weights or operator types that keep their type\n"
    "  --quantize FORMAT     int4, int8, mxfp4, nvfp4 or mxfp8; with split-k also int3, int5, "
    "int6\n"
    "  --block-size N        of the integer formats; default: 32\n"
    "  --quantize-exclude GLOB  weights or nodes that stay in float\n"
    "  --kv-cache-scale-file FILE.json  scales for fp8-kv-cache\n"
    "  --link-weights        refer to the input's data file instead of copying from it\n"
    "  --dry-run             write no model\n"
    "  --explain             say why each candidate was left\n"
    "  --diff                print what changed\n"
    "  --html FILE           write what changed as a page\n"
    "  --report FILE|-       write a JSON report\n"
    "  --verify              compare with the input on ONNX Runtime first\n"
    "  --tolerance X         of verification; default: by the models' types\n"
    "  --ort-lib FILE        default: the system's libonnxruntime, else Python's\n"
    "  --ops-lib FILE        default: the librewrite_ops.so that came with this program\n"
    "  --require PASS,...    fail unless the pass took every candidate, and at least one\n"
    "  --strict              fail on a warning\n"
    "  --threads N           default: the number of processors\n"
    "  -q, --quiet           print only warnings, errors and what is asked for\n"
    "  -h, --help            print this\n"
    "  --version             print the version\n"
    "\n"
    "Exit status: 0 done; 1 a check said no; 2 trouble. On 1 or 2 no model is written.\n";

static rewrite_status output_string(Job *job, const char *string)
{
    Buffer text = {0};
    buffer_printf(&text, "%s", string);
    return status_of(job_output(job, &text));
}

rewrite_status run_help(Job *job)
{
    return output_string(job, usage);
}

rewrite_status run_version(Job *job)
{
    return output_string(job, "rewrite " PROJECT_VERSION "\n");
}
