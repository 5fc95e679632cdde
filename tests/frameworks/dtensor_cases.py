"""Code that was written for one device. Each function takes a tensor of shape [6, 8], which it may change."""

import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint


def set_column(y):
    y[:, 0] = 0
    return y


def set_row_from_another(y):
    y[0] = y[5] * 2
    return y


def scale_slice(y):
    y[1:, :4] *= 2
    return y


def set_by_mask_and_indices(y):
    y[y > 1] = 0
    y[torch.tensor([4, 1]), [0, 7]] = 3.0
    return y


def write_through_views_of_views(y):
    y.T[2:6].unsqueeze(0)[..., ::2].sin_()
    y.view(3, 2, 8).permute(2, 0, 1).mul_(torch.arange(2.0) + 2)
    y.flatten()[7:30].add_(1)
    y.diagonal().zero_()
    return y


def views_see_later_writes(y):
    left, right = y[:, :4], y.narrow(1, 4, 4)
    row, wide = y[4], y[None].expand(2, 6, 8)
    left.mul_(3)
    y += 1
    return left + right + row[2:6] + wide[1, :, 1:5]


def copies_do_not(y):
    flat, dense, same = y.T.reshape(-1), y[:, :4].contiguous(), y.contiguous()
    flat.add_(1)
    dense.mul_(2)
    same.sub_(3)
    return torch.cat([flat, dense.flatten(), y.flatten()])


def view_at_a_computed_index(y):
    y[y.sum(1).argmax()].neg_()
    return y[: (y[:, 0] > 0).sum() + 1]


def write_without_gradient(y):
    y.data[:, 1] = 5
    y.detach()[2].mul_(2)
    with torch.no_grad():
        y[3:].clamp_(max=0.5)
    return y * y


def replace_data(y):
    old = y.data
    y.data = y.data.sign()
    return y * old


def reshape_in_place(y):
    row = y[1]
    y.t_().unsqueeze_(0)
    y[0, 2:] += 1
    return y.squeeze_(0) * row[:, None]


def out_argument(y):
    doubled, plain = torch.empty_like(y), torch.zeros(8, 8)
    torch.mul(y.detach(), 2, out=doubled)
    torch.mm(doubled.T, y.detach(), out=plain)
    torch.cumsum(doubled[0], 0, out=doubled[5])
    return (y + doubled) @ plain


def write_to_plain(y):
    total = torch.zeros(6, 8)
    corner = total[:2, :2]
    total.add_(y)
    total[:, :4] = y[:, 4:]
    total.type_as(y).view_as(y)[3].mul_(2)
    total.index_add_(0, torch.tensor([5, 0]), y[:2])
    return total * corner.sum()


def scatter_and_accumulate(y):
    made = y.new_zeros(6, 8)
    made.scatter_add_(1, y.argsort(1), y)
    made.addmm_(y, y.T @ y)
    made.copy_(made.flip(0))
    return made.masked_fill_(torch.ones(6, 8).triu(1).bool(), -2).relu_()


def write_to_several(y):
    parts = [y[:2], y[3:]]
    torch._foreach_mul_(parts, 2.0)
    return y


def running_statistics(y):
    stats = [torch.zeros(8), torch.ones(8), torch.zeros(2), torch.ones(2)]
    made = functional.batch_norm(y, *stats[:2], training=True) + functional.batch_norm(y, *stats[:2])
    made = functional.instance_norm(made.view(6, 2, 4), *stats[2:])
    return torch.cat([made.flatten(), *stats])


def random_numbers(y):
    noise = torch.randn_like(y) + torch.empty_like(y).uniform_() + torch.rand(6, 8)
    dropped = functional.dropout(y.T, 0.5).T + functional.dropout1d(y, 0.5)
    return functional.dropout(dropped + noise, 0.25, inplace=True)


def attention_with_dropout(y):
    query, key = y.view(1, 2, 3, 8), y[:3].view(1, 1, 3, 8)
    return functional.scaled_dot_product_attention(
        query, key, key, dropout_p=0.5, is_causal=True, enable_gqa=True
    )


def writes_that_hide_from_autograd(y):
    table, scale = nn.Parameter(y.detach().clone()), nn.Parameter(y.detach()[0].clone())
    nn.init.kaiming_uniform_(table[:3])
    nn.init.constant_(scale, 2)
    return functional.embedding(torch.tensor([5, 0, 4, 1, 1, 2]), table, max_norm=1.0) * scale * y + table


def leaves_and_their_copies(y):
    leaf = y.detach()[:1].T.expand(8, 4).clone().T
    flat, old = leaf.reshape(-1), leaf.data
    leaf.add_(1)
    leaf.data = leaf * 3
    return y.sum() * torch.stack([flat.view(4, 8), old, leaf])


def sizes_from_values(y):
    return torch.cat([y[y > 0], y.flatten()[y.flatten().argsort()[:3]]]) * y.max().item()


def unused_parts(y):
    return y.split([1, 5])[1] * y.unbind()[2] + y.chunk(4, 1)[3].sum()


def ops_that_dtensor_lacks(y):
    made = functional.relu6(y * 4, inplace=True) + functional.hardsigmoid(y) * y.norm(dim=0)
    return torch.kron(made, y[:2])


def einsums(y):
    heads = y.view(6, 2, 4)
    return torch.einsum("...d,k...d->k...", heads[0], heads) * torch.einsum("aa->", y[:, :6])


FUNCTIONS = [
    set_column,
    set_row_from_another,
    scale_slice,
    set_by_mask_and_indices,
    write_through_views_of_views,
    views_see_later_writes,
    copies_do_not,
    view_at_a_computed_index,
    write_without_gradient,
    replace_data,
    reshape_in_place,
    out_argument,
    write_to_plain,
    scatter_and_accumulate,
    write_to_several,
    running_statistics,
    random_numbers,
    attention_with_dropout,
    writes_that_hide_from_autograd,
    leaves_and_their_copies,
    sizes_from_values,
    unused_parts,
    ops_that_dtensor_lacks,
    einsums,
]


def images():
    layers = [
        nn.Conv2d(2, 4, 3, padding=1, padding_mode="reflect"),
        nn.BatchNorm2d(4),
        nn.ReLU(inplace=True),
        nn.MaxPool2d(2),
        nn.ConvTranspose2d(4, 4, 2, 2),
        nn.GroupNorm(2, 4),
        nn.PReLU(4),
        nn.Upsample(scale_factor=2),
    ]
    return nn.Sequential(*layers), {"input": torch.randn(4, 2, 4, 4)}


class Sequences(nn.Module):
    def __init__(self):
        super().__init__()
        self.bag = nn.EmbeddingBag(12, 8)
        self.lstm = nn.LSTM(4, 4, batch_first=True)
        self.head = nn.utils.parametrizations.weight_norm(nn.Linear(4, 4))

    def forward(self, ids):
        steps, (last, _) = self.lstm(self.bag(ids).view(-1, 2, 4))
        return self.head(steps + last[0, :, None])


def sequences():
    return Sequences(), {"ids": torch.randint(12, (4, 3))}


def without_first_row(gradient):
    gradient = gradient * torch.arange(8.0)
    gradient[0] = 0
    return gradient


class Masked(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, gradient):
        return without_first_row(gradient)


class Handmade(nn.Module):
    """Changes its own gradients, recomputes, and has a parameter in a plain list."""

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(8, 8), nn.Linear(8, 8)
        self.terms = [self.first.bias, torch.randint(9, (8,), dtype=torch.int16)]

    def noisy(self, x):
        return functional.dropout(set_row_from_another(Masked.apply(x)), 0.5, self.training).sin()

    def forward(self, x):
        y = self.second(x)
        if y.requires_grad:
            y.register_hook(without_first_row)
            for reenters in (False, True):
                y = checkpoint(self.noisy, y, use_reentrant=reenters)
        return Masked.apply(self.first(x)) * y + sum(self.terms)


def handmade():
    return Handmade(), {"x": torch.randn(6, 8)}


class Stateful(nn.Module):
    """Writes to its input, its parameters and its buffers."""

    def __init__(self):
        super().__init__()
        self.mix = nn.Linear(8, 8)
        self.scale = nn.Parameter(torch.randn(8))
        self.register_buffer("average", torch.randn(8))
        self.register_buffer("seen", torch.randn(4, 8))
        self.offset = torch.randn(8)

    def forward(self, x):
        self.scale.data[2:].clamp_(min=0)
        y = self.mix(x.mul_(2)) * self.scale + self.offset
        self.average = self.average + y.detach().mean(0)
        self.seen[1:] += y.detach()[:3]
        return functional.dropout(y + self.average, 0.5, self.training)


def stateful():
    return Stateful(), {"x": torch.randn(4, 8)}
