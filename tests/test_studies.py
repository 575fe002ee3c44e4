"""The stored fits of chapter 12, and the script that makes them. The chapter refits one."""

import dask
import fit_studies
import joblib
import pandas as pd
from distributed import LocalCluster, get_worker

from ruletask import datasets

INDEX = [*fit_studies.KEYS, "quantity"]


def test_the_table_holds_every_fit_and_no_person():
    table = pd.read_csv(fit_studies.TABLE)
    names = [
        name.replace("_", " ").capitalize() for name in datasets.studies().index.drop("ax_cpt")
    ]
    wanted = {(name, "people", version) for name in names for version in fit_studies.VERSIONS}
    assert set(table[fit_studies.KEYS].itertuples(index=False)) == wanted | {*fit_studies.FURTHER}
    assert set(table["quantity"]) == {*fit_studies.PARAMETERS, *fit_studies.STATISTICS}
    assert table["mean"].between(table["lower"], table["upper"]).all()


def rows(study, mean):
    index = pd.MultiIndex.from_tuples([(study, "people", "brief", "delay")], names=INDEX)
    return pd.DataFrame({"mean": mean}, index)


def test_a_refit_replaces_its_own_rows_only(tmp_path):
    for study, mean in ("a", 1), ("b", 2), ("a", 3):
        fit_studies.store(tmp_path / "fits.csv", rows(study, mean))
    assert pd.read_csv(tmp_path / "fits.csv", index_col=0)["mean"].to_dict() == {"a": 3, "b": 2}


def where(study):
    return rows(study, 0).assign(worker=get_worker().name)


def test_the_fits_go_to_a_dask_cluster_if_one_is_configured(tmp_path):
    options = dict(n_workers=1, processes=False, host="127.0.0.1", dashboard_address=None)
    cluster = LocalCluster(protocol="tcp", **options)
    with cluster, dask.config.set({"scheduler-address": cluster.scheduler_address}):
        fit_studies.run(map(joblib.delayed(where), "ab"), tmp_path / "fits.csv", cores=1)
    assert pd.read_csv(tmp_path / "fits.csv", index_col=0)["worker"].to_dict() == {"a": 0, "b": 0}
