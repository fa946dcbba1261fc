#include "survey/layer_numbers.h"

enum { UNREAD = -2, NONE = -1 };

typedef struct Latest {
    const int *layers;
    int layer;
} Latest;

static void take_latest(Value *value, void *context)
{
    Latest *latest = context;
    if (value->producer)
        latest->layer = MAX(latest->layer, latest->layers[value->producer->id]);
}

/* The one attention that all of a node's readers lead to, or NONE. */
static int sole_destination(const Node *node, const int *leads_to)
{
    int destination = UNREAD;
    for (int i = 0; i < node->output_count; i++) {
        for (const Use *use = output(node, i) ? output(node, i)->uses : NULL; use;
             use = use->next) {
            if (!use->node || op_is(use->node->op, READS_SHAPE_ONLY))
                continue;
            int own = use->node->graph == node->graph ? leads_to[use->node->id] : NONE;
            destination = destination == UNREAD || destination == own ? own : NONE;
        }
    }
    return MAX(destination, NONE);
}

int *number_layers(const Model *model, Attentions attentions, Arena *arena)
{
    int *layers = NEW(arena, int, model->nodes.count),
        *leads_to = NEW(arena, int, model->nodes.count);
    for (uint32_t id = 0; id < model->nodes.count; id++)
        layers[id] = leads_to[id] = NONE;
    EACH (attention, attentions)
        leads_to[(attention->result_node ? attention->result_node : attention->node)->id] =
            (int)(attention - attentions.at);

    EACH_GRAPH (graph, model) {
        EACH_NODE (node, graph) {
            Latest latest = {.layers = layers, .layer = leads_to[node->id]};
            if (!op_is(node->op, READS_SHAPE_ONLY))
                each_dependency(node, take_latest, &latest);
            layers[node->id] = latest.layer;
        }
        /* What prepares a weight goes with the node that reads it. */
        for (const Node *node = graph->last; node; node = node->previous) {
            int *destination = &leads_to[node->id];
            *destination = *destination == NONE ? sole_destination(node, leads_to) : *destination;
            const Node *reader = constant_of(input(node, 0)) && node->op == OP_Transpose
                                     ? sole_reader(output(node, 0))
                                     : NULL;
            layers[node->id] =
                MAX(MAX(layers[node->id], *destination), reader ? layers[reader->id] : NONE);
        }
    }
    return layers;
}
