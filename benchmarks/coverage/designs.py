"""Every design by name. A design takes a random generator and returns a Sample."""

from zlib import crc32

import numpy as np

from benchmarks.coverage import (
    experiments,
    flat,
    linked,
    nested,
    panels,
    sequential,
    spillover,
    survival,
    temporal,
    unrecorded,
)

DESIGNS = {
    design.__name__: design
    for design in (
        flat.curved_confounding,
        linked.busy_items,
        spillover.group_spillover,
        spillover.homophily,
        spillover.own_by_peer,
        spillover.saturating_peers,
        spillover.groups_choose_together,
        nested.treated_parent,
        nested.chosen_per_parent,
        temporal.persistent_treatment,
        nested.child_confounder,
        nested.child_spread,
        linked.two_hops,
        linked.aggregated_response,
        nested.thirty_parents,
        flat.thirty_treated,
        temporal.panel_feedback,
        temporal.panel_delay,
        nested.fixed_effects,
        flat.missing_outcomes,
        flat.numeric_treatment,
        flat.several_labels,
        flat.among_treated,
        flat.thousands_of_labels,
        flat.heavy_tails,
        flat.bent_together,
        flat.sharp_corner,
        flat.skewed_outcome,
        flat.yes_no_outcome,
        unrecorded.instrument,
        unrecorded.weak_instrument,
        unrecorded.instrument_on_parent,
        unrecorded.instrumented_peers,
        unrecorded.front_door,
        unrecorded.front_door_across_tables,
        unrecorded.front_door_on_counts,
        unrecorded.napkin,
        *survival.DESIGNS,
        *experiments.DESIGNS,
        *panels.DESIGNS,
        *sequential.DESIGNS,
        flat.million_units,
    )
}


def draw(design, repeat):
    """The same sample for every method, and unrelated samples for different designs."""
    return DESIGNS[design](np.random.default_rng([crc32(design.encode()), repeat]))
