#include "genai/config.h"

#include "base/text.h"
#include "runtime/library.h"
#include "survey/outline.h"
#include "target/fpa_intb.h"

#include <math.h>

/* ---- From the graph ---- */

static void add_name(cJSON *parent, const char *key, const char *name)
{
    if (name)
        cJSON_AddStringToObject(parent, key, name);
}

static void add_tensor_names(cJSON *decoder, const Driving *driving, Arena *arena)
{
    static const char *const words[GENAI_STATES] = {"key", "value", "conv", "recurrent"};
    cJSON *inputs = cJSON_AddObjectToObject(decoder, "inputs");
    cJSON *outputs = cJSON_AddObjectToObject(decoder, "outputs");
    add_name(inputs, "input_ids", driving->tokens);
    add_name(inputs, "attention_mask", driving->mask);
    add_name(inputs, "position_ids", driving->positions);
    add_name(outputs, "logits", driving->logits);
    for (GenaiState kind = 0; kind < GENAI_STATES; kind++) {
        add_name(inputs, arena_printf(arena, "past_%s_names", words[kind]), driving->past[kind]);
        add_name(outputs, arena_printf(arena, "present_%s_names", words[kind]),
                 driving->present[kind]);
    }
}

/* The type picks genai's driver, and is not the model's family. */
static cJSON *describe_graph(const GenaiModel *own, Arena *arena)
{
    const Driving *driving = &own->driving;
    bool has_only_convolutions = driving->past[GENAI_CONV] && !driving->past[GENAI_RECURRENT];
    cJSON *root = json_made(cJSON_CreateObject()), *model = cJSON_AddObjectToObject(root, "model");
    cJSON_AddStringToObject(model, "type", has_only_convolutions ? "lfm2" : "decoder");
    cJSON_AddNumberToObject(model, "vocab_size", (double)driving->vocabulary);
    cJSON *decoder = cJSON_AddObjectToObject(model, "decoder");
    cJSON_AddStringToObject(decoder, "filename", own->file);
    cJSON_AddNumberToObject(decoder, "num_hidden_layers", (double)driving->layers.count);
    cJSON_AddNumberToObject(decoder, "num_attention_heads", (double)driving->heads);
    cJSON_AddNumberToObject(decoder, "num_key_value_heads", (double)driving->kv_heads);
    cJSON_AddNumberToObject(decoder, "head_size", (double)driving->head_size);
    if (has_only_convolutions) {
        cJSON_AddNumberToObject(decoder, "conv_cache_size", (double)driving->convolution_state);
        cJSON *types = cJSON_AddArrayToObject(decoder, "layer_types");
        EACH (states, driving->layers)
            cJSON_AddItemToArray(
                types, cJSON_CreateString(*states & 1U << GENAI_CONV ? "conv" : "full_attention"));
    }
    add_tensor_names(decoder, driving, arena);
    return root;
}

/* ---- From the Hugging Face configuration ---- */

enum { GENERATION, GENERAL, HUB_FILES };

static const cJSON *find_setting(const Json files[HUB_FILES], const char *key, const Json **file)
{
    for (*file = files; *file < files + HUB_FILES; (*file)++) {
        const cJSON *sections[] = {(*file)->root, json_get((*file)->root, "text_config")};
        for (size_t i = 0; i < COUNT(sections); i++)
            if (json_get(sections[i], key) && !cJSON_IsNull(json_get(sections[i], key)))
                return json_get(sections[i], key);
    }
    return NULL;
}

static bool is_token(const cJSON *item, int64_t vocabulary)
{
    double id = cJSON_GetNumberValue(item);
    return id >= 0 && id < (double)vocabulary && id == floor(id);
}

/* Configurations often hold a default id that the vocabulary lacks, or -1 for none. */
static cJSON *tokens_of(const Json files[HUB_FILES], const char *key, int64_t vocabulary)
{
    const Json *file;
    const cJSON *setting = find_setting(files, key, &file), *item;
    cJSON *ids = json_made(cJSON_CreateArray());
    if (is_token(setting, vocabulary))
        cJSON_AddItemToArray(ids, cJSON_Duplicate(setting, false));
    cJSON_ArrayForEach (item, setting)
        if (is_token(item, vocabulary))
            cJSON_AddItemToArray(ids, cJSON_CreateNumber(item->valuedouble));
    return ids;
}

/* False without a token that ends a text, for which genai would take 0. */
static bool add_tokens(cJSON *model, const Json files[HUB_FILES], int64_t vocabulary)
{
    cJSON *ends = tokens_of(files, "eos_token_id", vocabulary);
    cJSON_AddItemToObject(model, "eos_token_id", ends);
    const char *const keys[] = {"bos_token_id", "pad_token_id"};
    for (size_t i = 0; ends->child && i < COUNT(keys); i++) {
        cJSON *ids = tokens_of(files, keys[i], vocabulary);
        cJSON_AddNumberToObject(model, keys[i], (ids->child ? ids : ends)->child->valuedouble);
        cJSON_Delete(ids);
    }
    return ends->child;
}

static bool add_sampling(cJSON *search, const Json files[HUB_FILES], int64_t vocabulary, Error *err)
{
    const char *const keys[] = {"do_sample", "temperature", "top_k", "top_p", "repetition_penalty"};
    for (size_t i = 0; i < COUNT(keys); i++) {
        const Json *file;
        const cJSON *setting = find_setting(files, keys[i], &file);
        bool is_flag = equals(keys[i], "do_sample");
        if (setting && !(is_flag ? cJSON_IsBool(setting) : isfinite(cJSON_GetNumberValue(setting))))
            return json_fail(file, setting, err, "must be %s",
                             is_flag ? "true or false" : "a number");
        if (setting)
            cJSON_AddItemToObject(search, keys[i], cJSON_Duplicate(setting, false));
    }
    /* For transformers a top_k of 0 means all tokens, and for genai the best one. */
    cJSON *top_k = cJSON_GetObjectItemCaseSensitive(search, "top_k");
    if (top_k && (top_k->valuedouble < 1 || top_k->valuedouble > (double)vocabulary))
        cJSON_SetNumberHelper(top_k, (double)vocabulary);
    return true;
}

/* ---- What the result allows ---- */

static void set(cJSON *parent, const char *key, cJSON *item)
{
    if (json_get(parent, key))
        cJSON_ReplaceItemInObjectCaseSensitive(parent, key, item);
    else
        cJSON_AddItemToObject(parent, key, item);
}

static cJSON *section(cJSON *parent, const char *key)
{
    if (!cJSON_IsObject(json_get(parent, key)))
        set(parent, key, json_made(cJSON_CreateObject()));
    return cJSON_GetObjectItemCaseSensitive(parent, key);
}

/* The options of the model's provider, which is made the only one. NULL for the CPU. */
static cJSON *choose_provider(cJSON *session, const char *provider)
{
    static const char *const names[][2] = {{"cuda", "cuda"},         {"dml", "dml"},
                                           {"webgpu", "webgpu"},     {"trt-rtx", "NvTensorRtRtx"},
                                           {"openvino", "OpenVINO"}, {"qnn", "qnn"}};
    cJSON *list = json_made(cJSON_CreateArray()), *options = NULL;
    for (size_t i = 0; i < COUNT(names); i++) {
        if (!equals(provider, names[i][0]))
            continue;
        const cJSON *old = cJSON_GetArrayItem(json_get(session, "provider_options"), 0);
        cJSON *entry =
            json_get(old, names[i][1]) ? cJSON_Duplicate(old, true) : cJSON_CreateObject();
        cJSON_AddItemToArray(list, entry);
        options = section(entry, names[i][1]);
    }
    set(session, "provider_options", list);
    return options;
}

static void note_feature(GenaiConfig *config, Arena *arena, const char *feature)
{
    if (!is_among(config->features, feature))
        PUSH(arena, &config->features, feature);
}

/* genai takes only strings for session entries. */
static void set_session(cJSON *part, const GenaiModel *own, Arena *arena, GenaiConfig *config)
{
    const Driving *driving = &own->driving;
    cJSON *session = section(part, "session_options");
    cJSON *provider = choose_provider(session, own->target.provider->name);
    if (!own->can_be_captured)
        cJSON_DeleteItemFromObjectCaseSensitive(provider, "enable_cuda_graph");
    /* Releases of genai differ in how they keep recurrent states under a captured graph. */
    if (equals(own->target.provider->name, "cuda") && driving->has_static_cache &&
        own->can_be_captured && !driving->past[GENAI_CONV]) {
        set(provider, "enable_cuda_graph", cJSON_CreateString("1"));
        note_feature(config, arena, "CUDA graph capture");
        /* The runtime copies an unread input to the host, which no capture survives. */
        if (driving->ignores_positions)
            set(section(part, "inputs"), "position_ids", cJSON_CreateString(""));
    }
    if (provider_since(own->target.provider, CAN_NBITS_FPA_INTB, F16) == NEVER ||
        driving->is_spoilt_by_fpa_intb) {
        cJSON_DeleteItemFromObjectCaseSensitive(session, FPA_INTB_ENTRY);
    } else if (driving->gains_from_fpa_intb) {
        set(session, FPA_INTB_ENTRY, cJSON_CreateString("1"));
        note_feature(config, arena, "the fpA_intB kernels");
    }
    if (own->ops_library) {
        set(session, "custom_ops_library", cJSON_CreateString(own->ops_library));
        note_feature(config, arena, "our operator library");
    } else if (cJSON_IsString(json_get(session, "custom_ops_library")) &&
               strstr(json_get(session, "custom_ops_library")->valuestring, "librewrite_ops.")) {
        cJSON_DeleteItemFromObjectCaseSensitive(session, "custom_ops_library");
    }
}

static void set_search(cJSON *root, const GenaiModel *own, Arena *arena, GenaiConfig *config)
{
    const Driving *driving = &own->driving;
    cJSON *search = section(root, "search");
    cJSON *model = section(root, "model");
    int64_t limit = shorter(own->context, driving->context);
    /* fmin() ignores the NaN that stands for a missing number. */
    double context = fmin(limit > 0 ? (double)limit : NAN,
                          cJSON_GetNumberValue(json_get(model, "context_length")));
    double length = fmin(context, cJSON_GetNumberValue(json_get(search, "max_length")));
    if (own->is_context_given)
        context = length = (double)limit;
    if (driving->has_static_cache && driving->context > 0)
        context = length = (double)driving->context;
    set(model, "context_length", cJSON_CreateNumber(context));
    set(search, "max_length", cJSON_CreateNumber(length));
    /* Where the graph is not understood, its maker knew better. */
    if (driving->obstacle)
        return;
    set(search, "past_present_share_buffer", cJSON_CreateBool(driving->can_share_cache));
    if (driving->can_share_cache)
        note_feature(config, arena, "one buffer for past and present");
}

/* Each part of a model, such as "decoder" or "encoder", names its file. */
static void fit_to_results(cJSON *root, GenaiModels models, Arena *arena, GenaiConfig *config)
{
    cJSON *part;
    cJSON_ArrayForEach (part, json_get(root, "model")) {
        const char *file = cJSON_GetStringValue(json_get(part, "filename"));
        const GenaiModel *own = NULL;
        EACH (model, models)
            own = file && equals(model->file, file + (strncmp(file, "./", 2) == 0 ? 2 : 0)) ? model
                                                                                            : own;
        if (file && !own)
            config->obstacle = arena_printf(
                arena, "the export's " GENAI_CONFIG " names '%s', which is not among the models",
                file);
        if (own)
            set_session(part, own, arena, config);
        if (own && equals(part->string, "decoder"))
            set_search(root, own, arena, config);
    }
}

/* ---- The whole ---- */

static const char *find_obstacle(GenaiModels models)
{
    return models.count > 1 ? "the export has several models, and no " GENAI_CONFIG
                              " that says how they work together"
                            : models.at[0].driving.obstacle;
}

static bool make_new(const GenaiModel *own, Companions companions, Arena *arena, cJSON **root,
                     GenaiConfig *config, Error *err)
{
    const char *const names[HUB_FILES] = {"generation_config.json", "config.json"};
    Json files[HUB_FILES] = {0};
    bool ok = true;
    for (int i = 0; ok && i < HUB_FILES; i++)
        if (companion_named(companions, names[i]))
            ok = json_read(&files[i], companion_named(companions, names[i]), err);
    *root = describe_graph(own, arena);
    if (ok && !add_tokens(section(*root, "model"), files, own->driving.vocabulary))
        config->obstacle = "its configuration gives no eos_token_id within the vocabulary";
    ok = ok && add_sampling(section(*root, "search"), files, own->driving.vocabulary, err);
    for (int i = 0; i < HUB_FILES; i++)
        json_free(&files[i]);
    return ok;
}

static bool read_old(const char *path, cJSON **root, Error *err)
{
    Json old;
    bool ok = json_read(&old, path, err) && (cJSON_IsObject(json_get(old.root, "model")) ||
                                             fail(err, "%s: has no object 'model'", path));
    *root = ok ? json_made(cJSON_Duplicate(old.root, true)) : NULL;
    json_free(&old);
    return ok;
}

bool make_genai_config(GenaiModels models, Companions companions, Arena *arena, GenaiConfig *config,
                       Error *err)
{
    const char *old = companion_named(companions, GENAI_CONFIG);
    *config = (GenaiConfig){.obstacle = old ? NULL : find_obstacle(models)};
    if (config->obstacle)
        return true;
    cJSON *root = NULL;
    bool ok = old ? read_old(old, &root, err)
                  : make_new(models.at, companions, arena, &root, config, err);
    if (ok && !config->obstacle)
        fit_to_results(root, models, arena, config);
    if (ok && !config->obstacle) {
        json_print(&config->text, root);
    } else {
        cJSON_Delete(root);
        config->features.count = 0;
    }
    return ok;
}
