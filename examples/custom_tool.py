"""A Python function as a tool. Its schema comes from its hints and its docstring."""

from oarlock import query, run_sync, tool

STOCK = {"oar": 12, "anchor": 0}


@tool(read_only=True)
def in_stock(item: str) -> int:
    """Count what the warehouse has.

    Args:
        item: The product, in the singular.
    """
    return STOCK.get(item.lower(), 0)


print(run_sync(query("How many oars do we have?", tools=[in_stock])).text)
