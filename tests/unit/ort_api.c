/* Compiles only if each place in verify/ort_api.h is that function's place in the official table.
 */
#include "verify/ort_api.h"

#include <assert.h>

/* Meson builds this only where the header is. Linters read it everywhere. */
#if __has_include(<onnxruntime_c_api.h>)
#include <onnxruntime_c_api.h>

#define CHECK_PLACE(name, place, ...)                                                              \
    static_assert(offsetof(OrtApi, name) == (place) * sizeof(OrtSlot), #name " is misplaced");
ORT_FUNCTIONS(CHECK_PLACE)

static_assert(offsetof(OrtApiBase, GetApi) == offsetof(OrtEntry, get_api), "GetApi is misplaced");
static_assert(offsetof(OrtApiBase, GetVersionString) == offsetof(OrtEntry, get_version),
              "GetVersionString is misplaced");
static_assert(ORT_API_LEVEL <= ORT_API_VERSION, "the header is older than the level asked for");
#endif

int main(void)
{
    return 0;
}
