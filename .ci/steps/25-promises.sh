use_python
pytest tools/interop/test_{promises,layers}.py
