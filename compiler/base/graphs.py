"""Two walks that every compile makes, on plain dicts: building a networkx graph would take longer than both."""

from collections.abc import Container, Iterable, Mapping, Sequence


def reverse_postorder(start: str, targets: Mapping[str, Iterable[str]], taken: Container[str] = ()) -> list[str]:
    """What `start` reaches without entering `taken`. Each comes after all that lead to it, cycles aside."""
    seen, finished = {start}, []
    path = [(start, iter(targets[start]))]
    while path:
        for target in path[-1][1]:
            if target not in seen and target not in taken:
                seen.add(target)
                path.append((target, iter(targets[target])))
                break
        else:
            finished.append(path.pop()[0])
    return finished[::-1]


def cyclic_components(order: Sequence[str], sources: Mapping[str, Iterable[str]]) -> list[tuple[str, ...]]:
    """The strongly connected components that hold a cycle. `order` is a reverse postorder, and is kept."""
    left = {name: place for place, name in enumerate(order)}
    found = []
    for place, name in enumerate(order):
        if name not in left:
            continue
        members = [(place, name)]
        del left[name]
        is_cyclic = False
        for _, member in members:
            for source in sources[member]:
                if source in left:
                    members.append((left.pop(source), source))
                elif source == name:
                    is_cyclic = True
        if is_cyclic or len(members) > 1:
            found.append(tuple(member for _, member in sorted(members)))
    return found
