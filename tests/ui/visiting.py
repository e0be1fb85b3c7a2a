"""A client of a server that the test has started."""

from pathlib import Path

import httpx

SCRIPT = "<script>window.ran = 1</script><img src=x onerror='window.ran = 1'><b>bold</b>"


class Visitor(httpx.Client):
    def __init__(self, url):
        self.address, self.token = url.split("/?token=")
        headers = {"Authorization": f"Bearer {self.token}"}
        options = {"trust_env": False, "verify": False, "timeout": 60}  # loopback, with no TLS
        super().__init__(base_url=self.address, headers=headers, **options)

    def ask(self, path, **params):
        answer = self.get(f"/api/{path}", params=params)
        assert answer.status_code == 200, answer.text
        return answer.json()

    def tell(self, path, expect=200, **body):
        answer = self.post(f"/api/{path}", json=body)
        assert answer.status_code == expect, answer.text
        return answer.json()

    def names(self, **params):
        return [Path(row["source_uri"]).stem for row in self.ask("episodes", **params)["rows"]]

    def path_of(self, name):
        (row,) = self.ask("episodes", search=f"/{name}.mcap")["rows"]
        return f"episodes/{row['episode_id']}"

    def story(self, name):
        return self.ask(self.path_of(name))
