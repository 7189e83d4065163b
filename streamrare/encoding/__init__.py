"""Encode events as integer codes: flattening, the dictionary, field roles and bins.

An item is a `field=value` pair, a code is the integer that identifies an item, and a cell is one
code in a row. `BatchEncoder` flattens events to an `EncodedBatch` with batch-local codes.
`ItemDictionary` masks their items and translates them to the model's codes. `StreamSchema` maps
each of those to the item that is counted: itself, its bin, or none.
"""
