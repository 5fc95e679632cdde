"""Random meshes, pins and searches."""

import math

# Meshes of many axes take longest to plan.
SIZES = [[2], [3], [4], [5], [6], [7], [8], [2, 2], [2, 3], [3, 2]] * 5 + [[2, 4], [4, 2], [3, 3], [1, 4]] * 2
SIZES += [[1], [2, 6], [5, 2], [2, 2, 2], [2, 1, 3], [2, 3, 2], [2, 1, 2, 2], [2, 2, 3, 1]]


def divisors(number):
    return [k for k in range(2, number + 1) if number % k == 0]


def draw_layout(g, axes, tensor):
    parts = []
    for name, size in ({"rank": math.prod(axes.values())} if g.chance(0.1) else axes).items():
        if (cuts := divisors(size)[:-1]) and g.chance(0.4):
            cut = g.one_of(*cuts)
            parts += [(f"{name}/{cut}", size // cut), (f"{name}%{cut}", cut)]
        else:
            parts.append((name, size))
    g.random.shuffle(parts)
    splits, pending = [[] for _ in tensor.shape], []
    for part in parts:
        if g.chance(0.1) and tensor.dtype != bool:
            pending.append(part[0])
        elif splits and g.chance(0.8):
            g.random.choice(splits).append(part)
    entries = []
    for size, split in zip(tensor.shape, splits, strict=True):
        words, ways = [], 1
        for name, count in split:
            if ways == 1 and size > 1 and g.chance(0.2):
                stride = g.one_of(*divisors(size))
                words.append(str(stride))
                size //= stride
            ways *= count
            if g.chance(0.2):
                size, ways = max(1, -(-size // ways) + g.one_of(0, 0, 1, 2, 5)), 1
                name += f":{size}"
            words.append(name)
        entries.append(".".join(words) or "-")
    merge = g.one_of("+{}", "+{}", "+{}", "+max({})", "+min({})", "+prod({})")
    return f"[{','.join(entries)}]" + "".join(map(merge.format, pending))


def draw_options(g, tensors):
    """Keywords for `shardplan.plan`, with pins on some of what `tensors()` gives."""
    axes = dict(zip("wxyz", g.one_of(*SIZES), strict=False))
    devices = math.prod(axes.values())
    searches = ["auto", "propagate", "data-parallel"] if len(axes) < 3 else []
    search = g.one_of(*["random"] * 27, *searches)
    options = {"search": search, "seed": g.random.getrandbits(30)}
    if g.chance(0.1):
        options["for_"] = g.one_of("portable", "mindspore", "jax", "dtensor")
    if g.chance(0.05):
        return options | {"devices": devices}
    options["mesh"] = ",".join(f"{name}={size}" for name, size in axes.items())
    if g.chance(0.2) and options.get("for_") != "mindspore":
        options["mesh"] += "@" + ",".join(map(str, g.random.sample(range(g.one_of(devices, 40)), devices)))
    # The frameworks cannot express most pins.
    share = g.one_of(0, 0.2, 0.5, 0.9) if options.get("for_", "portable") == "portable" else 0
    pinned = [each for each in tensors() if g.chance(share)] if share else []
    return options | {"pins": {each.name: draw_layout(g, axes, each) for each in pinned}}
