/* The guard is the part of a fused model that checks each call against the model's assumptions. */
#pragma once

/* The runtime's error for a refused call contains this, the assumption's id, ": " and a sentence.
 */
#define GUARD_PREFIX "broken assumption "
