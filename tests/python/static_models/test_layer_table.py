"""Runs PyG's layers against the tables of docs/pyg-layers.md."""

import copy

import pytest
import torch
import torch_geometric
from layer_claims import CLAIMS, SECTIONS
from pyg_layers import RECIPES, batch_of, build
from static_support import Model
from torch_geometric import nn as pyg

from isobatch import check_static, make_static, nn
from isobatch._masks.padding import StaticError
from isobatch._static import unsupported

VERSION = tuple(map(int, torch_geometric.__version__.split(".")[:2]))
# These make a tensor on the CPU, whatever their input's device.
NOT_ON_META = ("MeshCNNConv",)


def _each(*statuses):
    def case(claim):
        is_absent = claim.name not in SECTIONS[claim.section].__all__ or claim.since > VERSION
        return pytest.param(
            claim,
            id=f"{claim.name}({claim.options})" if claim.options else claim.name,
            marks=pytest.mark.skipif(is_absent, reason="not in this version of PyG"),
        )

    return pytest.mark.parametrize("claim", [case(c) for c in CLAIMS if c.status in statuses])


def _batch(claim):
    return batch_of(RECIPES[claim.name].graphs)


def _stock_report(claim):
    """None if PyG lacks a package that the page says it needs."""
    try:
        return check_static(build(claim.name, pyg, claim.keywords()), _batch(claim))
    except ImportError:
        if not claim.needs_package:
            raise
        return None


def _assert_passes(report):
    assert report.ok, str(report)
    assert not report.notes, str(report)


def _assert_faulty(report):
    """A crash is no proof: a wrong recipe would cause one too."""
    assert any(f.kind != "error" or "StaticError" in f.cause for f in report.findings), str(report)


def _assert_static_once_converted(claim, has_stock):
    source = pyg if has_stock else nn
    static, batch = make_static(build(claim.name, source, claim.keywords())), _batch(claim)
    _assert_passes(check_static(static, batch))
    # Without values, no shape can depend on them. This does not rely on check_static.
    if claim.name in NOT_ON_META:
        assert not torch.export.export(static, (batch,), strict=False).range_constraints
    else:
        static.to("meta")(copy.deepcopy(batch).to("meta"))


@pytest.mark.parametrize("section", SECTIONS)
def test_the_page_has_each_name_once(section):
    listed = [claim.name for claim in CLAIMS if claim.section == section and not claim.options]
    assert len(listed) == len(set(listed))
    assert not set(SECTIONS[section].__all__) - set(listed)


def test_the_page_and_the_recipes_have_the_same_names():
    assert {claim.name for claim in CLAIMS if claim.status != "not run"} == set(RECIPES)


def test_the_unsupported_names_are_those_with_a_rule():
    assert set(unsupported._RULES) == {c.name for c in CLAIMS if c.status == "unsupported"}


@_each("static")
def test_static(claim):
    report = _stock_report(claim)
    if report is not None:
        _assert_passes(report)
    _assert_static_once_converted(claim, report is not None)


@_each("converted")
def test_converted(claim):
    report = _stock_report(claim)
    if report is not None:
        _assert_faulty(report)
    _assert_static_once_converted(claim, report is not None)


@_each("unsupported")
def test_unsupported_fails_after_conversion(claim, monkeypatch):
    if _stock_report(claim) is None:
        pytest.skip("PyG needs a package that is not installed")
    model, batch = build(claim.name, pyg, claim.keywords()), _batch(claim)
    _assert_faulty(check_static(make_static(model, skip=["layer"]), batch))
    monkeypatch.setattr(unsupported, "_RULES", {})
    _assert_faulty(check_static(make_static(model), batch))


def _without_its_package(cls):
    layer = object.__new__(cls)
    torch.nn.Module.__init__(layer)
    return layer


@_each("unsupported")
def test_unsupported_modules_are_refused(claim):
    if claim.needs_package:
        layer = _without_its_package(getattr(pyg, claim.name))
    else:
        layer = build(claim.name, pyg, claim.keywords()).layer
    for cls in (type(layer), type("Subclass", (type(layer),), {})):
        layer.__class__ = cls
        with pytest.raises(StaticError, match=rf"'layer' \({cls.__name__}\) .+\. [A-Z]"):
            make_static(Model(None, layer=layer))


def test_an_unsupported_module_is_refused_inside_a_static_layer():
    with pytest.raises(StaticError, match=r"'conv' \(SuperGATConv\)"):
        make_static(pyg.GPSConv(2, pyg.SuperGATConv(2, 2)))


def test_a_class_that_only_shares_its_name_with_pygs_is_not_refused():
    make_static(Model(None, layer=type("WLConv", (torch.nn.Identity,), {})()))
