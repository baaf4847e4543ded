"""From datasets and their items to blocks: the same graphs, by column."""
