#include "harness.h"

#include "io/locations.h"
#include "io/read.h"
#include "job/job.h"
#include "os/path.h"

#include <assert.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* Options come from this table and never from the input, which could then name any file to write.
 * A row for each digit of the header. */
static const char *const choices[HEADER_SIZE - 2][10] = {
    {"", "--ep cpu", "--ep cuda", "--ep onnx-standard", "--ep qnn", "--ep webgpu", "--ep dml",
     "--ep cpu --ort-version 1.30", "--ep cuda --ort-version 1.30",
     "--ep webgpu --ort-version 1.30"},
    {"", "", "", "", "", "--dtype f16", "--dtype f16", "--dtype bf16", "--dtype f32",
     "--padding right"},
    {"", "", "", "", "--quantize int4", "--quantize int8 --block-size 16", "--quantize mxfp4",
     "--quantize nvfp4", "--quantize mxfp8", "--quantize int5 --features split-k"},
    {"", "", "--features transposed-matmul", "--features split-k", "--features bf16x3-router",
     "--features static-cache", "--features fp8-kv-cache", "--features last-token-logits",
     "--features split-k,bf16x3-router,transposed-matmul",
     "--features static-cache,fp8-kv-cache,last-token-logits"},
    {"", "", "", "", "", "", "--skip clean-up", "--skip gqa", "--skip fold-initializers",
     "--skip pack-qkv,skip-norm"},
    {"", "", "", "", "--dry-run", "--dry-run", "--diff --explain --report -", "--html", "--graph",
     "--json"},
};

static char scratch_folder[4096];

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

static void remove_scratch_folder(void)
{
    nftw(scratch_folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}

const char *scratch_path(Arena *arena, const char *name)
{
    if (!*scratch_folder) {
        const char *parent = getenv("TMPDIR");
        snprintf(scratch_folder, sizeof scratch_folder, "%s/rewrite-fuzz-XXXXXX",
                 parent ? parent : "/tmp");
        if (!mkdtemp(scratch_folder))
            abort();
        atexit(remove_scratch_folder);
    }
    return path_join(arena, scratch_folder, name);
}

void write_file(const char *path, const void *bytes, size_t size)
{
    FILE *file = fopen(path, "wb");
    if (!file || fwrite(bytes, 1, size, file) != size || fclose(file) != 0)
        abort();
}

static void add_words(Arena *arena, Strings *words, const char *text)
{
    Strings added = split_words(arena, text, " ");
    EACH (word, added)
        PUSH(arena, words, *word);
}

static const char *choice(const uint8_t *header, size_t row)
{
    return choices[row][(uint8_t)(header[1 + row] - '0') % COUNT(choices[row])];
}

static Strings command_line(Arena *arena, const uint8_t *header, const char *input,
                            const char *output)
{
    Strings words = {0};
    const char *last = choice(header, COUNT(choices) - 1);
    add_words(arena, &words, "--threads 1");
    if (equals(last, "--graph") || equals(last, "--json")) {
        add_words(arena, &words, "inspect");
        add_words(arena, &words, last);
    } else {
        for (size_t row = 0; row < COUNT(choices); row++)
            add_words(arena, &words, choice(header, row));
        if (equals(last, "--html"))
            PUSH(arena, &words, scratch_path(arena, "page.html"));
        add_words(arena, &words, "--max-seq-len 32 -o");
        PUSH(arena, &words, output);
    }
    PUSH(arena, &words, input);
    return words;
}

static void assert_readable(const char *path)
{
    Error err;
    Model *model = read_model(path, &err);
    if (!model)
        fprintf(stderr, "the result does not load: %s\n", err.message);
    assert(model);
    model_free(model);
}

void run_on_model(const uint8_t *header, const void *bytes, size_t size)
{
    Arena arena = {0};
    const char *input = scratch_path(&arena, "model.onnx");
    const char *output = scratch_path(&arena, "result.onnx");
    write_file(input, bytes, size);
    locations_in(&arena, input); /* as a run that replaces a file beside it would */
    Strings words = command_line(&arena, header, input, output);
    if (getenv("REWRITE_FUZZ_VERBOSE"))
        fprintf(stderr, "rewrite %s\n", join(&arena, words, " "));
    /* A row of the table that the parser refuses would test nothing. */
    Options options;
    if (!parse_command_line(words, &arena, &options, &(Error){.message = ""}))
        abort();

    rewrite_job *job = rewrite_job_new();
    job->client.checks_invariants = true;
    PUSH(&arena, &words, NULL);
    if (rewrite_run(job, words.at) == REWRITE_OK && options.output && !options.dry_run)
        assert_readable(output);
    rewrite_job_free(job);
    unlink(output);
    arena_free(&arena);
}
