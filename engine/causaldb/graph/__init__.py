"""Mixed graphs: separation, adjustment and equivalence classes."""

from causaldb.graph.adjustment import adjustment_set, adjustment_sets, is_adjustment_set
from causaldb.graph.ancestral import is_visible, latent_projection, mag, pag
from causaldb.graph.causal_paths import possible_ancestors, possible_descendants
from causaldb.graph.convert import from_adjacency, from_networkx, to_adjacency, to_networkx
from causaldb.graph.counting import count_dags, sample_dags
from causaldb.graph.dot import to_dot
from causaldb.graph.edges import ARROW, CIRCLE, TAIL, Edge, Mark
from causaldb.graph.equivalence import all_dags, cpdag, extension, hamming_distance, orient
from causaldb.graph.front_door import front_door_set, is_front_door_set
from causaldb.graph.independences import Independence, implied_independences, minimal_separators, separator
from causaldb.graph.mixed import Graph, Nodes
from causaldb.graph.representative import member, strong_components
from causaldb.graph.search import Path, Reach, reach
from causaldb.graph.separation import connected, open_path, separated

__all__ = [
    "ARROW",
    "CIRCLE",
    "TAIL",
    "Edge",
    "Graph",
    "Independence",
    "Mark",
    "Nodes",
    "Path",
    "Reach",
    "adjustment_set",
    "adjustment_sets",
    "all_dags",
    "connected",
    "count_dags",
    "cpdag",
    "extension",
    "from_adjacency",
    "from_networkx",
    "front_door_set",
    "hamming_distance",
    "implied_independences",
    "is_adjustment_set",
    "is_front_door_set",
    "is_visible",
    "latent_projection",
    "mag",
    "member",
    "minimal_separators",
    "open_path",
    "orient",
    "pag",
    "possible_ancestors",
    "possible_descendants",
    "reach",
    "sample_dags",
    "separated",
    "separator",
    "strong_components",
    "to_adjacency",
    "to_dot",
    "to_networkx",
]
