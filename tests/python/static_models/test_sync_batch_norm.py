"""`SyncBatchNorm` on two gloo processes gives what one process does with all their real rows."""

import copy

import torch
from static_support import CLOSE, WIDTH, padded_batches, random_graphs
from torch import distributed
from torch_geometric import nn as pyg
from torch_geometric.data import Batch

from isobatch import make_static, unpad

synced = torch.nn.SyncBatchNorm.convert_sync_batchnorm


class Network(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = pyg.EdgeConv(pyg.MLP([2 * WIDTH, 4, 4]), "sum")
        self.on_nodes, self.on_graphs = pyg.BatchNorm(4), torch.nn.BatchNorm1d(4, momentum=None)

    def forward(self, batch):
        x = self.on_nodes(self.conv(batch.x, batch.edge_index)).tanh()
        return self.on_graphs(pyg.global_add_pool(x, batch.batch))


def compare(rank, static, run, stock, shares, pads):
    batch = padded_batches(shares[rank], nodes=70, edges=160)[0]
    expected = stock(Batch.from_data_list([*shares[0], *shares[1]]))
    actual = run(batch if pads else unpad(batch))[: len(shares[rank])]
    own = expected.split([len(share) for share in shares])[rank]
    torch.testing.assert_close(actual, own, **CLOSE)
    gradients = torch.autograd.grad(actual.sin().sum(), list(static.parameters()))
    for gradient in gradients:
        distributed.all_reduce(gradient)
    theirs = torch.autograd.grad(expected.sin().sum(), list(stock.parameters()))
    torch.testing.assert_close(gradients, theirs, **CLOSE)
    torch.testing.assert_close(static.state_dict(), stock.state_dict(), **CLOSE)


def on_one_rank(rank, file):
    torch.set_num_threads(1)
    distributed.init_process_group("gloo", init_method=f"file://{file}", rank=rank, world_size=2)
    torch.manual_seed(0)
    graphs = random_graphs(9)[2:]
    for convert in (lambda m: make_static(synced(m)), lambda m: synced(make_static(m))):
        stock = Network().double()
        static = convert(copy.deepcopy(stock))
        compare(rank, static, static, stock, (graphs[:5], graphs[5:]), pads=True)
        compare(rank, static, static, stock, (graphs[:1], graphs[3:]), pads=rank == 0)
    compiled = torch.compile(static, fullgraph=True, dynamic=False, backend="aot_eager")
    compare(rank, static, compiled, stock, (graphs[:5], graphs[5:]), pads=True)
    distributed.destroy_process_group()


def test_before_and_after_conversion(tmp_path):
    torch.multiprocessing.spawn(on_one_rank, (tmp_path / "store",), nprocs=2)
