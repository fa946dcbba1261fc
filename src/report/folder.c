#include "report/folder.h"

#include "base/text.h"
#include "runtime/library.h"
#include "text/json.h"

void print_folder(Buffer *out, const FolderRun *run)
{
    Arena arena = {0};
    buffer_printf(out, "\n");
    if (run->genai_obstacle)
        print_row(out, "genai", "cannot drive it: %s", run->genai_obstacle);
    else if (run->genai_features.count)
        print_row(out, "genai", "configured, with %s", join(&arena, run->genai_features, ", "));
    else
        print_row(out, "genai", "configured");
    if (!run->genai_obstacle && !run->has_tokenizer)
        print_row(
            out, "",
            "its tokenizer needs tokenizer.json and tokenizer_config.json, which the export lacks");
    if (run->has_ops_library)
        print_row(out, "operators",
                  "outside genai, register the folder's " OPS_LIBRARY " in the session options");
    print_row(out, run->is_dry ? "would write" : "wrote", "%s, with %zu file%s beside the models",
              run->output, run->files.count, plural(run->files.count));
    arena_free(&arena);
}

void record_folder(cJSON *document, const FolderRun *run)
{
    cJSON_AddBoolToObject(document, "ok", !run->failures.count);
    add_texts(document, "failures", run->failures);
    add_text(document, "input", run->input);
    add_text(document, "output", run->output);
    cJSON_AddBoolToObject(document, "written", !run->is_dry);
    cJSON *files = cJSON_AddArrayToObject(document, "files"), *model, *own;
    cJSON_ArrayForEach (model, json_get(document, "models")) {
        cJSON_ReplaceItemInObject(model, "written", cJSON_CreateBool(!run->is_dry));
        cJSON_ArrayForEach (own, json_get(model, "files"))
            cJSON_AddItemToArray(files, cJSON_Duplicate(own, true));
    }
    EACH (file, run->files) {
        cJSON *item = add_item(files);
        add_text(item, "path", file->path);
        cJSON_AddNumberToObject(item, "bytes", (double)file->size);
    }
    cJSON *genai = cJSON_AddObjectToObject(document, "genai");
    cJSON_AddBoolToObject(genai, "configured", !run->genai_obstacle);
    add_text(genai, "reason", run->genai_obstacle);
    add_texts(genai, "features", run->genai_features);
}

size_t count_applied(const cJSON *document, const char *pass)
{
    double count = 0;
    const cJSON *model, *tally;
    cJSON_ArrayForEach (model, json_get(document, "models"))
        cJSON_ArrayForEach (tally, json_get(model, "passes"))
            if (equals(json_get(tally, "name")->valuestring, pass))
                count +=
                    json_get(tally, "taken")->valuedouble + json_get(tally, "already")->valuedouble;
    return (size_t)count;
}
