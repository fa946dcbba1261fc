/* rewrite --help, --manual, --completion and --version. The first three come from the table of
 * options. */
#include "job/commands.h"

#include "base/text.h"

enum { HELP_COLUMN = 24, LINE_WIDTH = 100 };

static const char *const synopses[] = {
    "[OPTIONS] MODEL.onnx|FOLDER",
    "inspect MODEL.onnx|FOLDER [--graph] [--json]",
    "diff A B [--json] [--html FILE] [--markdown FILE]",
    "verify A B [--json] [--ep NAME] [VERIFICATION OPTIONS]",
    "list eps|features|options|passes [--json]",
};
static const char purpose[] = "Makes an exported ONNX language model run faster on ONNX Runtime. "
                              "Of an export's folder it makes\n"
                              "a folder that onnxruntime-genai can load.\n";
static const char verification_heading[] =
    "Verification options, for 'rewrite verify' and --verify:\n";
static const char statuses[] =
    "0 success; 1 a check failed; 2 an error. With 1 or 2, no model is written.\n";

/* "-o, --output PATH" */
static const char *spelling_of(const OptionUsage *option, Arena *arena)
{
    return arena_printf(arena, "%s--%s%s%s",
                        option->letter ? arena_printf(arena, "-%c, ", option->letter) : "",
                        option->name, option->value ? " " : "", option->value ? option->value : "");
}

void print_option(Buffer *out, const OptionUsage *option, Arena *arena)
{
    size_t line = out->size;
    buffer_printf(out, "  %-*s ", HELP_COLUMN - 4, spelling_of(option, arena));
    Strings words = split_words(arena, option->help, " ");
    EACH (word, words) {
        if (out->size - line + 1 + strlen(*word) > LINE_WIDTH) {
            line = out->size + 1;
            buffer_printf(out, "\n%*s", HELP_COLUMN - 1, "");
        }
        buffer_printf(out, " %s", *word);
    }
    buffer_printf(out, "\n");
}

rewrite_status run_help(Job *job)
{
    Buffer out = {0};
    for (size_t i = 0; i < COUNT(synopses); i++)
        buffer_printf(&out, "%s rewrite %s\n", i ? "  or: " : "Usage:", synopses[i]);
    buffer_printf(&out, "\n%s", purpose);
    OptionUsages options = describe_options(&job->arena);
    for (int verifies = 0; verifies < 2; verifies++) {
        buffer_printf(&out, "\n%s", verifies ? verification_heading : "");
        EACH (option, options)
            if (option->is_for_verification == verifies)
                print_option(&out, option, &job->arena);
    }
    buffer_printf(&out, "\nExit status: %s", statuses);
    return status_of(job_output(job, &out));
}

/* roff would make a hyphen of a minus, and a request of a line that starts with a quote. */
static void print_roff(Buffer *out, const char *before, const char *text, const char *after)
{
    buffer_printf(out, "%s\\&", before);
    for (; *text; text++)
        buffer_printf(out, "%s%c", *text == '-' ? "\\" : "", *text);
    buffer_printf(out, "%s", after);
}

rewrite_status run_manual(Job *job)
{
    Buffer out = {0};
    buffer_printf(&out,
                  ".TH REWRITE 1 \"\" \"rewrite " PROJECT_VERSION "\"\n.SH NAME\n"
                  "rewrite \\- make an exported ONNX language model run faster\n.SH SYNOPSIS\n");
    for (size_t i = 0; i < COUNT(synopses); i++)
        print_roff(&out, i ? ".br\n.B rewrite\n" : ".B rewrite\n", synopses[i], "\n");
    print_roff(&out, ".SH DESCRIPTION\n", purpose, ".SH OPTIONS\n");
    OptionUsages options = describe_options(&job->arena);
    for (int verifies = 0; verifies < 2; verifies++) {
        if (verifies)
            print_roff(&out, ".PP\n", verification_heading, "");
        EACH (option, options) {
            if (option->is_for_verification != verifies)
                continue;
            print_roff(&out, ".TP\n\\fB", spelling_of(option, &job->arena), "\\fR\n");
            print_roff(&out, "", option->help, "\n");
        }
    }
    print_roff(&out, ".SH EXIT STATUS\n", statuses,
               ".SH SEE ALSO\nThe manual is the docs folder of the source.\n");
    return status_of(job_output(job, &out));
}

rewrite_status run_completion(Job *job)
{
    Buffer out = {0};
    buffer_printf(
        &out,
        "if [ -n \"${ZSH_VERSION-}\" ]; then\n"
        "    whence compdef >/dev/null || { autoload -U compinit && compinit -D; }\n"
        "    autoload -U +X bashcompinit && bashcompinit\n"
        "fi\n"
        "_rewrite() {\n"
        "    local word=${COMP_WORDS[COMP_CWORD]} words='' head=''\n"
        "    local option=${COMP_WORDS[COMP_CWORD - 1]}\n"
        "    [[ $option != = ]] || option=${COMP_WORDS[COMP_CWORD - 2]}\n"
        "    [[ $word != = ]] || word=''\n"
        "    [[ $word != --*=* ]] || option=${word%%%%=*} head=${word%%%%=*}= word=${word#*=}\n"
        "    case $option in\n"
        "    list) words='eps features options passes' ;;\n");
    OptionUsages options = describe_options(&job->arena);
    Strings names = {0};
    EACH (option, options) {
        PUSH(&job->arena, &names, option->name);
        if (option->value)
            buffer_printf(&out, "    --%s) words='%s' ;;\n", option->name,
                          join(&job->arena, option->choices, " "));
    }
    buffer_printf(
        &out,
        "    *) [[ $word != -* ]] || words='--%s' ;;\n"
        "    esac\n"
        "    [[ $word != *,* ]] || head+=${word%%,*},\n"
        "    local IFS=$'\\n'\n"
        "    if [[ -z $words && $COMP_CWORD == 1 ]]; then\n"
        "        COMPREPLY=($(compgen -W $'inspect\\ndiff\\nverify\\nlist' -f -- \"$word\"))\n"
        "    else\n"
        "        COMPREPLY=($(compgen -P \"$head\" -W \"${words// /$IFS}\" -- \"${word##*,}\"))\n"
        "    fi\n"
        "}\n"
        "complete -o default -o filenames -F _rewrite rewrite\n",
        join(&job->arena, names, " --"));
    return status_of(job_output(job, &out));
}

rewrite_status run_version(Job *job)
{
    Buffer out = {0};
    buffer_printf(&out, "rewrite " PROJECT_VERSION "\n");
    return status_of(job_output(job, &out));
}
