/* Quantizes a model to int4 with librewrite, and prints the JSON report.
 *
 *     cc quantize.c $(pkg-config --cflags --libs rewrite) -o quantize
 *     ./quantize ../tiny.onnx int4.onnx */
#include <rewrite.h>
#include <stdio.h>

int main(int argc, char **argv)
{
    if (argc != 3) {
        fprintf(stderr, "usage: quantize INPUT.onnx OUTPUT.onnx\n");
        return REWRITE_ERROR;
    }
    const char *options[] = {"-o", argv[2], "--quantize", "int4", "--require", "quantize", NULL};
    rewrite_job *job = rewrite_job_new();
    rewrite_status status = rewrite_model(job, argv[1], options);

    for (size_t i = 0; rewrite_warning(job, i); i++)
        fprintf(stderr, "warning: %s\n", rewrite_warning(job, i));
    if (status == REWRITE_OK)
        fputs(rewrite_json(job), stdout);
    else
        fprintf(stderr, "error: %s\n", rewrite_error(job));
    rewrite_job_free(job);
    return (int)status;
}
