/* Compiles only if our declarations of ONNX Runtime's tables agree with the official ones. */
#include "abi/ort_api.h"
#include "abi/ort_custom_op.h"

#include <assert.h>

/* Meson builds this only where the header is. Linters read it everywhere. */
#if __has_include(<onnxruntime_c_api.h>)
#include <onnxruntime_c_api.h>

#define CHECK_PLACE(name, place, ...)                                                              \
    static_assert(offsetof(OrtApi, name) == (place) * sizeof(OrtSlot), #name " is misplaced");
ORT_FUNCTIONS(CHECK_PLACE)

#define CHECK_MEMBER(name, ...)                                                                    \
    static_assert(offsetof(OrtCustomOp, name) == offsetof(CustomOp, name), #name " is misplaced");
CUSTOM_OP_MEMBERS(CHECK_MEMBER)
static_assert(sizeof(CustomOp) == sizeof(OrtCustomOp), "members are missing");
static_assert(OPTIONAL_INPUT == (int)INPUT_OUTPUT_OPTIONAL &&
                  HOST_MEMORY == (int)OrtMemTypeCPUInput && INT_ATTRIBUTE == (int)ORT_OP_ATTR_INT &&
                  FLOAT_ATTRIBUTE == (int)ORT_OP_ATTR_FLOAT &&
                  INVALID_ARGUMENT == (int)ORT_INVALID_ARGUMENT,
              "a constant differs");

static_assert(offsetof(OrtApiBase, GetApi) == offsetof(OrtEntry, get_api), "GetApi is misplaced");
static_assert(offsetof(OrtApiBase, GetVersionString) == offsetof(OrtEntry, get_version),
              "GetVersionString is misplaced");
static_assert(ORT_API_LEVEL <= ORT_API_VERSION, "the header is older than the level asked for");
#endif

int main(void)
{
    return 0;
}
