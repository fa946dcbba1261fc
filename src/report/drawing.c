/* Draws nodes in rows, each as late as its readers allow and near the middle of those. */
#include "report/drawing.h"

#include "report/phrases.h"

#include <stdlib.h>
#include <string.h>

enum { ROW = 30, HEIGHT = 19, GAP = 10, PADDING = 12, CHARACTER = 7, MOST_NODES = 300 };

typedef struct Place {
    int line, row, x, width; /* x is its middle; row 0 is the last */
    int pull, readers;       /* the sum of its readers' x, and their number */
} Place;

static int by_row_then_x(const void *a, const void *b)
{
    const Place *left = *(Place *const *)a, *right = *(Place *const *)b;
    return left->row != right->row ? left->row - right->row
           : left->x != right->x   ? left->x - right->x
                                   : left->line - right->line;
}

/* Pushes a row's nodes apart, then shifts them all to where they are wanted on average. */
static void spread_row(Place **row, int count)
{
    for (int i = 0; i < count; i++)
        row[i]->x = row[i]->readers ? row[i]->pull / row[i]->readers : 0;
    qsort(row, (size_t)count, sizeof(Place *), by_row_then_x);
    int drift = 0;
    for (int i = 1; i < count; i++) {
        int push =
            MAX(row[i - 1]->x + (row[i - 1]->width + row[i]->width) / 2 + GAP - row[i]->x, 0);
        row[i]->x += push;
        drift += push;
    }
    for (int i = 0; i < count; i++)
        row[i]->x -= drift / count;
}

static Place *lay_out(Arena *arena, Lines lines)
{
    int count = (int)lines.count;
    Place *places = NEW(arena, Place, lines.count), **order = NEW(arena, Place *, lines.count);
    for (int i = count - 1; i >= 0; i--) {
        order[i] = &places[i];
        places[i].line = i;
        places[i].width = (int)MIN(strlen(lines.at[i].op), 40) * CHARACTER + PADDING;
        EACH (source, lines.at[i].sources)
            places[*source].row = MAX(places[*source].row, places[i].row + 1);
    }
    qsort(order, lines.count, sizeof(Place *), by_row_then_x);
    for (int first = 0, end; first < count; first = end) {
        for (end = first; end < count && order[end]->row == order[first]->row;)
            end++;
        spread_row(order + first, end - first);
        for (int i = first; i < end; i++) {
            EACH (source, lines.at[order[i]->line].sources) {
                places[*source].pull += order[i]->x;
                places[*source].readers++;
            }
        }
    }
    return places;
}

void draw_lines(Buffer *out, Lines lines)
{
    if (!lines.count || lines.count > MOST_NODES)
        return;
    Arena arena = {0};
    const Place *places = lay_out(&arena, lines), *end = places + lines.count;
    int left = 0, right = 0, top = 0;
    for (const Place *place = places; place < end; place++) {
        left = MIN(left, place->x - place->width / 2 - GAP);
        right = MAX(right, place->x + place->width / 2 + GAP);
        top = MIN(top, -place->row * ROW - 1);
    }
    buffer_printf(out, "<svg role=\"img\" width=\"%d\" viewBox=\"%d %d %d %d\">\n", right - left,
                  left, top, right - left, HEIGHT + 1 - top);
    for (const Place *to = places; to < end; to++) {
        EACH (source, lines.at[to->line].sources) {
            const Place *from = &places[*source];
            int y0 = HEIGHT - from->row * ROW, y1 = -to->row * ROW;
            int bend = from->row - to->row > 1 ? MAX(from->width, to->width) / 2 + GAP : 0;
            buffer_printf(out, "<path d=\"M%d %dC%d %d %d %d %d %d\"/>\n", from->x, y0,
                          from->x + bend, y0 + 6, to->x + bend, y1 - 6, to->x, y1);
        }
    }
    for (const Place *place = places; place < end; place++) {
        buffer_printf(out, "<g><title>");
        print_escaped(out, lines.at[place->line].text);
        buffer_printf(out,
                      "</title><rect x=\"%d\" y=\"%d\" width=\"%d\" height=\"%d\" rx=\"4\"/><text "
                      "x=\"%d\" y=\"%d\">",
                      place->x - place->width / 2, -place->row * ROW, place->width, HEIGHT,
                      place->x, 14 - place->row * ROW);
        print_escaped(out, lines.at[place->line].op);
        buffer_printf(out, "</text></g>\n");
    }
    buffer_printf(out, "</svg>\n");
    arena_free(&arena);
}
