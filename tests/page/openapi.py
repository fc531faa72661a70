"""Prints the OpenAPI document, from which `make lint` makes the types that the page is checked against."""

from litestar.testing import TestClient

from oarlock import Runtime, create_app

if __name__ == "__main__":
    print(TestClient(create_app(Runtime("memory"), token=False), "http://127.0.0.1").get("/api/openapi.json").text)
