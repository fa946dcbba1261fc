#include "job/side_file.h"

#include "base/text.h"
#include "files/folder.h"
#include "os/path.h"

#include <errno.h>

SideFiles side_files_of(const Options *options)
{
    bool prints_report = options->report && equals(options->report, "-");
    SideFiles files = {
        .at = {{.option = "--report", .path = prints_report ? NULL : options->report},
               {.option = "--html", .path = options->html},
               {.option = "--markdown", .path = options->markdown},
               {.option = "--save-statistics", .path = options->save_statistics}}};
    files.count = COUNT(files.at);
    return files;
}

static bool check_side_file(const char *path, const Model *model, Error *err)
{
    FileStatus status;
    if (!os_status(path, &status))
        return true;
    EACH (source, model->sources)
        if (is_same_file(&status, &(*source)->status))
            return fail(err, "%s: is a file of the model %s; choose another name", path,
                        model->path);
    Arena arena = {0};
    const char *real = status.kind == REGULAR_FILE ? path_real(&arena, path) : NULL;
    const char *owner = real ? find_owner(&arena, real, NULL) : NULL;
    bool ok = !owner || fail(err, "%s: holds the weights of %s; choose another name", path, owner);
    arena_free(&arena);
    return ok;
}

/* The files and folders that options name for reading. */
static Strings paths_to_read(const Options *options, Arena *arena)
{
    const VerifyOptions *verification = &options->verification;
    const char *const single[] = {options->scale_file, options->statistics, verification->tokens,
                                  verification->library, verification->ops_library};
    Strings paths = {0};
    for (size_t i = 0; i < COUNT(single); i++)
        if (single[i])
            PUSH(arena, &paths, single[i]);
    EACH (path, options->ep_files)
        PUSH(arena, &paths, *path);
    EACH (text, verification->inputs)
        PUSH(arena, &paths,
             os_entry_exists(*text) || !strchr(*text, '=') ? *text : strchr(*text, '=') + 1);
    return paths;
}

static bool check_is_not_read(const Options *options, const char *path, Arena *arena, Error *err)
{
    FileStatus own, folder, other;
    if (!os_status(path, &own) || own.kind != REGULAR_FILE)
        return true;
    bool may_be_an_input = (path_has_extension(path, ".npy") || path_has_extension(path, ".pb")) &&
                           os_status(path_folder(arena, path), &folder);
    Strings paths = paths_to_read(options, arena);
    EACH (read, paths)
        if (os_status(*read, &other) &&
            (is_same_file(&own, &other) || (may_be_an_input && is_same_file(&folder, &other))))
            return fail(err, "%s: is read by another option; choose another name", path);
    return true;
}

bool check_side_files(const Options *options, const Model *model, Error *err)
{
    SideFiles files = side_files_of(options);
    Arena arena = {0};
    bool ok = !options->output || check_is_not_read(options, options->output, &arena, err);
    for (const SideFile *file = files.at; ok && file < files.at + files.count; file++) {
        for (const SideFile *earlier = files.at; ok && file->path && earlier < file; earlier++)
            ok = !earlier->path || !path_replaces(&arena, earlier->path, file->path) ||
                 fail(err, "%s: is named for both %s and %s", file->path, earlier->option,
                      file->option);
        ok = ok && (!file->path || (check_side_file(file->path, model, err) &&
                                    check_is_not_read(options, file->path, &arena, err)));
    }
    arena_free(&arena);
    return ok;
}

bool write_side_file(const char *path, const Buffer *text, Error *err)
{
    Descriptor file = os_open_to_overwrite(path);
    if (file == NO_DESCRIPTOR)
        return fail(err, "%s: %s", path, strerror(errno));
    int cause = os_append(file, text->bytes, text->size) ? 0 : errno;
    if (!os_close(file) && !cause)
        cause = errno;
    return !cause || fail(err, "%s: %s", path, strerror(cause));
}

static bool write_page(const char *path, void (*print)(Buffer *, const Page *), const Page *page,
                       Error *err)
{
    if (!path)
        return true;
    Buffer text = {0};
    print(&text, page);
    bool ok = write_side_file(path, &text, err);
    buffer_free(&text);
    return ok;
}

bool write_pages(Job *job, const Page *page)
{
    Part *part = job->part;
    if (part && job->options.markdown) {
        buffer_printf(&part->markdown, "%s", part->markdown.size ? "\n" : "");
        print_markdown(&part->markdown, page);
    }
    return write_page(job->options.html, print_html, page, &job->err) &&
           (part || write_page(job->options.markdown, print_markdown, page, &job->err));
}
