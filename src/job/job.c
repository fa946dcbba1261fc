#include "job/job.h"

#include "text/json.h"

static const char *notify(const Client *client, rewrite_message_kind kind, const char *text)
{
    return client->listener ? client->listener(client->listener_context, kind, text) : NULL;
}

static bool output_text(Job *job, const Buffer *text)
{
    if (!text->size)
        return true;
    buffer_append(job->part ? &job->part->text : &job->results.text, text->bytes, text->size);
    if (job->part)
        return true;
    const char *refusal = notify(&job->client, REWRITE_MESSAGE_OUTPUT, text->bytes);
    return !refusal || fail(&job->err, "%s", refusal);
}

bool job_output(Job *job, Buffer *text)
{
    bool ok = output_text(job, text);
    buffer_free(text);
    return ok;
}

void job_set_json(Job *job, cJSON *document)
{
    buffer_free(&job->results.json);
    json_print(&job->results.json, document);
}

bool job_output_json(Job *job)
{
    return output_text(job, &job->results.json);
}

void job_tell(Job *job, rewrite_message_kind kind, const char *text)
{
    Results *results = &job->results;
    if (kind != REWRITE_MESSAGE_DETAIL && job->part && job->part->has_siblings)
        text = arena_printf(&results->arena, "%s: %s", job->part->name, text);
    if (kind != REWRITE_MESSAGE_DETAIL)
        text = printable(&results->arena, text);
    switch (kind) {
    case REWRITE_MESSAGE_WARNING: PUSH(&results->arena, &results->warnings, text); break;
    case REWRITE_MESSAGE_FAILED_CHECK: PUSH(&results->arena, &results->failed_checks, text); break;
    case REWRITE_MESSAGE_ERROR: results->error = text; break;
    default: break;
    }
    notify(&job->client, kind, text);
}

void results_free(Results *results)
{
    buffer_free(&results->text);
    buffer_free(&results->json);
    arena_free(&results->arena);
    *results = (Results){0};
}
