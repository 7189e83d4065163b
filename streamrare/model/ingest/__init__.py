"""Turn a batch into validated rows of dictionary codes."""
