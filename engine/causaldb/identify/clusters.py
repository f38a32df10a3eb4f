"""Cluster dags (Anand, Ribeiro, Tian and Bareinboim 2023): a node stands for several variables, and
nothing is assumed about the edges among them."""

from collections.abc import Iterable, Mapping

from causaldb.errors import GraphError
from causaldb.graph import Graph, Nodes, latent_projection
from causaldb.graph.classes import listed
from causaldb.identify.calculus import require_dag

Clusters = Mapping[str, Nodes]


def cluster_dag(g: Graph, clusters: Clusters | Iterable[Nodes]) -> Graph:
    """The dag with each group of recorded nodes merged into one. Refused if that makes a cycle.

    Groups that come without names are called after their members, as in `age+bmi`.

    Parameters
    ----------
    g
        The graph.
    clusters
        Groups of nodes, by name or without.

    Returns
    -------
    Graph

    Examples
    --------
    >>> from causaldb import Graph, identify
    >>> g = Graph.parse("dag { age -> x <- bmi }")
    >>> identify.cluster_dag(g, [["age", "bmi"]]).directed
    (('age+bmi', 'x'),)
    """
    g = latent_projection(require_dag(g, "Clustering"))
    if not isinstance(clusters, Mapping):
        groups = [g.named(nodes) for nodes in ([clusters] if isinstance(clusters, str) else clusters)]
        clusters = {"+".join(sorted(group)): group for group in groups}
    members = {name: g.named(nodes) for name, nodes in clusters.items()}
    merged = frozenset().union(*members.values())
    if taken := sorted((g.node_set - merged).intersection(members)):
        raise GraphError(f"A cluster and a node outside the clusters are both called {listed(taken)}.")
    owner = {node: node for node in g.nodes} | _owners(members)
    edges = [(owner[a], link, owner[b]) for a, link, b in g.edges if owner[a] != owner[b]]
    return Graph.of(owner.values(), edges=edges)


def memberships(g: Graph, clusters: Clusters) -> dict[str, frozenset[str]]:
    """The variables behind each node of a cluster dag. A node that is not listed is one variable."""
    require_dag(g, "A formula over clusters")
    if not isinstance(clusters, Mapping):
        raise GraphError("`clusters` maps each node of the cluster dag to its variables: {'c': ['a', 'b']}.")
    members = {node: frozenset([node]) for node in g.nodes}
    members |= {name: Graph.of(clusters[name]).node_set for name in sorted(g.named(clusters))}
    for name, owner in _owners(members).items():
        if name in g and name != owner:
            raise GraphError(f"{name} is both a node of the graph and a member of the cluster {owner}.")
    return members


def whole_clusters(g: Graph, members: Mapping[str, frozenset[str]], nodes: Nodes) -> frozenset[str]:
    """The clusters that are named, by their own names or by all of their members."""
    owner = _owners(members)
    names = Graph.of(nodes).node_set
    merged = g.named(owner.get(name, name) for name in names)
    for cluster in sorted(merged):
        missing = members[cluster] - names
        if missing and (cluster not in names or cluster in members[cluster]):
            raise GraphError(
                f"The question splits the cluster {cluster}, by leaving out {listed(sorted(missing))}. "
                "Ask about all of it, or split it in the graph."
            )
    return merged


def _owners(members: Mapping[str, frozenset[str]]) -> dict[str, str]:
    owner: dict[str, str] = {}
    for cluster, names in members.items():
        if not names:
            raise GraphError(f"The cluster {cluster} is empty.")
        for name in sorted(names):
            if owner.setdefault(name, cluster) != cluster:
                raise GraphError(f"{name} is in two clusters, {owner[name]} and {cluster}.")
    return owner
