/* Whether views share memory. A layout too tangled to settle quickly counts as overlapping. */
#ifndef LW_CORE_OVERLAP_H
#define LW_CORE_OVERLAP_H

#include "core/view.h"

bool lw_elements_collide(const lw_view *a, const lw_view *b);

static inline bool lw_views_overlap(const lw_view *a, const lw_view *b) {
    return a->low < b->high && b->low < a->high && a->elements && b->elements &&
           lw_elements_collide(a, b);
}

bool lw_view_overlaps_itself(const lw_view *view);

/* The same elements in the same places. */
bool lw_views_identical(const lw_view *a, const lw_view *b);

#endif
