/* What there is to say about a rewritten folder, beyond each of its models. */
#pragma once

#include "report/phrases.h"
#include "report/run.h"

typedef struct FolderRun {
    const char *input, *output;
    VEC(FileSize) files; /* other than the models' */
    bool is_dry, has_ops_library, has_tokenizer;
    const char *genai_obstacle; /* or NULL */
    Strings genai_features;
    Strings failures;
} FolderRun;

void print_folder(Buffer *out, const FolderRun *run);

/* In both, the document's list "models" has the record of each model's Run. */
void record_folder(cJSON *document, const FolderRun *run);
size_t count_applied(const cJSON *document, const char *pass);
