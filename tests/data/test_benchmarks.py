"""Folders with an index, and the real openml package against a server on this machine."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from kanbench import UserError
from kanbench.data.benchmarks import Indexed, OpenML
from kanbench.study.spec import read_sweep

ROWS = 60
FOLDS = np.stack([np.arange(ROWS) % 3, np.arange(ROWS) // 20], axis=1)
CELLS = [(f"{row * row % 17}.5" if row % 9 else "?", ["007", "NA", "7"][row % 3], "ab"[row % 2]) for row in range(ROWS)]
DATA = "@relation t\n@attribute size numeric\n@attribute code {007,NA,7}\n@attribute kind {a,b}\n@data\n"
DATA += "".join(",".join(cells) + "\n" for cells in CELLS)
SPLITS = "@relation s\n@attribute type {TRAIN,TEST}\n@attribute rowid numeric\n@attribute repeat numeric\n"
SPLITS += "@attribute fold numeric\n@data\n" + "".join(
    f"{'TEST' if FOLDS[row, repeat] == fold else 'TRAIN'},{row},{repeat},{fold}\n"
    for repeat, fold, row in np.ndindex(2, 3, ROWS)
)
OML = 'xmlns:oml="http://openml.org/openml"'


def tags(**values):
    return "".join(f"<oml:{name}>{value}</oml:{name}>" for name, value in values.items())


def pages(url):
    source = tags(data_set=tags(data_set_id=5, target_feature="kind"))
    parameters = (
        '<oml:parameter name="number_repeats">2</oml:parameter><oml:parameter name="number_folds">3</oml:parameter>'
    )
    procedure = tags(
        estimation_procedure=tags(id=1, type="crossvalidation", data_splits_url=f"{url}/splits") + parameters
    )
    inputs = f'<oml:input name="source_data">{source}</oml:input>'
    inputs += f'<oml:input name="estimation_procedure">{procedure}</oml:input>'
    task = tags(task_id=7, task_type_id=1, task_type="Supervised Classification") + inputs
    about = tags(id=5, name="tiny", version=1, description="tiny", format="ARFF", url=f"{url}/rows")
    columns = [
        ("size", "numeric", ""),
        ("code", "nominal", ""),
        ("kind", "nominal", tags(nominal_value="a") + tags(nominal_value="b")),
    ]
    columns[1] = ("code", "nominal", "".join(tags(nominal_value=value) for value in ("007", "NA", "7")))
    features = "".join(
        tags(feature=tags(index=at, name=n, data_type=t) + more) for at, (n, t, more) in enumerate(columns)
    )
    return {
        "/api/v1/xml/task/7": f"<oml:task {OML}>{task}</oml:task>",
        "/api/v1/xml/data/5": f"<oml:data_set_description {OML}>{about}</oml:data_set_description>",
        "/api/v1/xml/data/features/5": f"<oml:data_features {OML}>{features}</oml:data_features>",
        "/rows": DATA,
        "/splits": SPLITS,
    }


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        page = self.server.pages.get(self.path.partition("?")[0])
        self.send_response(200 if page else 412)
        self.end_headers()
        self.wfile.write((page or f"<oml:error {OML}>{tags(code=151, message='Unknown task')}</oml:error>").encode())

    def log_message(self, *args):
        pass


@pytest.fixture
def server(monkeypatch, tmp_path):
    import openml

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        server.pages, server.requests = pages(url), 0
        monkeypatch.setattr(openml.config, "server", f"{url}/api/v1/xml")
        monkeypatch.setattr(openml.config, "connection_n_retries", 1)
        monkeypatch.setenv("KANBENCH_DATA", str(tmp_path / "data"))
        monkeypatch.setenv("no_proxy", "*")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def assert_official(data, fold, repeat):
    split = data.prepared.split
    assert split.test.tolist() == np.flatnonzero(FOLDS[:, repeat] == fold).tolist()
    assert sorted(np.concatenate(split)) == list(range(ROWS)) and len(split.val)
    assert sorted(data.prepared.schema.vocabulary["code"]) in (["007", "7", "NA"], ["007", "NA"])
    assert data.table.features["size"].isna().sum() == 7 and data.table.classes == ["a", "b"]


def test_a_task_is_downloaded_once_and_keeps_its_splits(server):
    assert_official(OpenML(task_id=7, fold=2), 2, 0)
    requests = server.requests
    assert_official(OpenML(task_id=7, fold=1, split_seed=1), 1, 1)
    assert server.requests == requests
    with pytest.raises(UserError, match="3 fold.s. and 2 repeat"):
        OpenML(task_id=7, fold=3).split_rows()


@pytest.mark.parametrize(("page", "lines"), [("/rows", 40), ("/splits", 300)])
def test_a_download_that_was_cut_off_is_not_kept(server, tmp_path, page, lines):
    whole = server.pages[page]
    server.pages[page] = "".join(whole.splitlines(keepends=True)[:lines])
    with pytest.raises(UserError, match="could not download .*/t/7"):
        OpenML(task_id=7).load()
    assert not (tmp_path / "data").exists()
    server.pages[page] = whole
    assert len(OpenML(task_id=7).table.target) == ROWS


@pytest.mark.slow
def test_a_sweep_over_a_group_says_which_tasks_it_could_not_get(server, cli, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("groups").mkdir()
    Path("groups/mine.csv").write_text("name,openml_task_id\ntiny,7\nlost,8\n")
    Path("sweep.yaml").write_text("configs: [recipes/strong]\ndatasets: [mine]\nmodels: [linear]\n")
    with pytest.raises(SystemExit, match="1 run.s. failed"):
        cli("sweep", "sweep.yaml", "--workers=1", "--out=out")
    assert "no results for 1 data set(s): lost." in capsys.readouterr().out
    assert pd.read_csv("out/results.csv").dataset.tolist() == ["tiny"]


def test_tabarena_is_a_group_of_51(tmp_path):
    (tmp_path / "sweep.yaml").write_text("datasets: [tabarena]\nmodels: [kan]\n")
    assert len(read_sweep(tmp_path / "sweep.yaml").datasets) == 51
    (only,) = read_sweep(tmp_path / "sweep.yaml", ["anneal"]).datasets.values()
    assert int(only.default["data"]["init_args"]["task_id"]) == 363614


def test_a_folder_with_an_index(cli, tmp_path, capsys):
    (tmp_path / "tables/splits").mkdir(parents=True)
    frame = pd.DataFrame(CELLS, columns=["size", "code", "kind"]).replace("?", "")
    for name in ("split", "unsplit"):
        frame.to_csv(tmp_path / f"tables/{name}.csv.gz", index=False)
    pd.DataFrame(FOLDS).to_csv(tmp_path / "tables/splits/split.csv", index=False)
    rows = "".join(f"{name},kind,classification,code\n" for name in ("split", "unsplit", "absent"))
    (tmp_path / "tables/index.csv").write_text(f"name,target,task,categorical_columns\n{rows}")
    assert_official(Indexed(folder=str(tmp_path / "tables"), entry="split", fold=1, split_seed=1), 1, 1)
    (tmp_path / "sweep.yaml").write_text("datasets: {mine: {folder: tables}}\nmodels: [trivial]\n")
    with pytest.raises(SystemExit, match="failed"):
        cli("sweep", tmp_path / "sweep.yaml", "--workers=1", "--out", tmp_path / "out")
    assert "1 data set(s): absent." in capsys.readouterr().out
    assert pd.read_csv(tmp_path / "out/results.csv").set_index("dataset").rows_test.lt(20).to_dict() == {
        "split": False,
        "unsplit": True,
    }


def test_an_index_may_be_a_spreadsheets_and_an_odd_cell_is_named(tmp_path):
    (tmp_path / "index.csv").write_text(
        "Name;Target;Task;Categorical columns\nt;kind;Classification;code\n", "utf-8-sig"
    )
    frame = pd.DataFrame(CELLS, columns=["size", "code", "kind"])
    frame.to_csv(tmp_path / "t.csv", index=False)
    with pytest.raises(UserError, match=r"'size' is mostly numbers, but data row 1 has '\?'"):
        Indexed(folder=str(tmp_path), entry="t").load()
    frame.replace("?", "").to_csv(tmp_path / "t.csv", index=False)
    assert Indexed(folder=str(tmp_path), entry="t").table.features.code.nunique() == 3


def test_a_copy_of_a_tabarena_table(real_data):
    data = Indexed(folder=str(real_data("tabarena")), entry="anneal")
    assert data.table.features.shape == (898, 38) and len(data.prepared.split.test) == 300


def test_a_sparse_data_set_has_zeros_where_it_has_no_cell(server):
    rows = [f"{{{'0 2.5, ' * (row % 4 > 0)}1 {row % 3}, 2 {row % 2}}}" for row in range(ROWS)]
    header = "@relation t\n@attribute size numeric\n@attribute code {0,1,2}\n@attribute kind {0,1}\n@data\n"
    server.pages["/rows"] = header + "\n".join(rows)
    server.pages["/api/v1/xml/data/5"] = server.pages["/api/v1/xml/data/5"].replace("ARFF", "Sparse_ARFF")
    table = OpenML(task_id=7).table
    assert table.features["size"].tolist() == [0, 2.5, 2.5, 2.5] * 15 and table.classes == ["0", "1"]
    assert table.features.code.tolist() == ["0", "1", "2"] * 20


def test_the_tabarena_study_can_take_its_tables_from_openml(repo):
    sweep = read_sweep(repo / "configs/sweeps/arena.yaml", ["tabarena_32"])
    assert set(sweep.datasets) == set(pd.read_csv(repo / "results/arena/results.csv").dataset)
    assert sweep.datasets["MIC"].default["data"]["class_path"].endswith("OpenML")
