"""From a graph to the plans of one native call: fusion, placement, lowering and choice."""
