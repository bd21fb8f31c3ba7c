//! Immediate dominators by the Semi-NCA algorithm. The iterative one is quadratic on a long run of early exits.

/// The immediate dominator of each node of a graph entered at node 0. The entry and unreachable nodes have none.
pub fn immediate<I: Iterator<Item = usize>>(nodes: usize, successors: impl Fn(usize) -> I) -> Vec<Option<usize>> {
    // From here on a node goes by its number in a depth-first walk.
    let (mut number, mut node_of, mut parent) = (vec![None; nodes], Vec::new(), Vec::new());
    let (mut work, mut edges) = (vec![(0, 0)], Vec::new());
    while let Some((node, from)) = work.pop() {
        let own = *number[node].get_or_insert_with(|| {
            work.extend(successors(node).map(|next| (next, node_of.len())));
            node_of.push(node);
            parent.push(from);
            node_of.len() - 1
        });
        edges.push((own, from));
    }
    edges.sort_unstable();

    // `least[n]` is the least semidominator on the path from `n` up to, but without, `ancestor[n]`.
    let mut semi: Vec<usize> = (0..parent.len()).collect();
    let (mut least, mut ancestor, mut path) = (semi.clone(), parent.clone(), Vec::new());
    for &(node, from) in edges.iter().rev() {
        let mut above = from;
        while ancestor[above] > node {
            path.push(above);
            above = ancestor[above];
        }
        while let Some(below) = path.pop() {
            (least[below], ancestor[below]) = (least[below].min(least[above]), ancestor[above]);
            above = below;
        }
        semi[node] = semi[node].min(least[from]);
        least[node] = semi[node];
    }

    let (mut dominator, mut found) = (parent, vec![None; nodes]);
    for node in 1..dominator.len() {
        while dominator[node] > semi[node] {
            dominator[node] = dominator[dominator[node]];
        }
        found[node_of[node]] = Some(node_of[dominator[node]]);
    }
    found
}
