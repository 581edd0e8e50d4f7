from sdflow.api.modules import import_file


def test_a_file_in_a_package_finds_it_and_is_read_again(tmp_path, monkeypatch):
    package = tmp_path / "outer" / "inner"
    package.mkdir(parents=True)
    (package / "__init__.py").write_text("")
    (package / "main.py").write_text("from outer.inner.rates import A\nfrom .rates import B\ntotal = A + B\n")
    monkeypatch.chdir(tmp_path)
    for rates, total in (("A, B = 1, 2", 3), ("A, B = 10, 20", 30)):
        (package / "rates.py").write_text(rates)
        assert import_file(package / "main.py").total == total
    (package.parent / "__init__.py").write_text("")
    monkeypatch.chdir(package)
    assert import_file(package / "main.py").total == 30
