import sqlalchemy

from dyssweep.tracking.database import get_sqlite_uri


def test_sqlite_uri_quotes_special_characters(tmp_path):
    database_path = tmp_path / "50% a%20b é?#" / "mlflow.db"
    database_path.parent.mkdir()
    sqlalchemy.create_engine(get_sqlite_uri(database_path), poolclass=sqlalchemy.NullPool).connect().close()
    assert list(tmp_path.rglob("*")) == [database_path.parent, database_path]
