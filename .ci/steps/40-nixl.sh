use_python
pytest tools/interop/test_nixl.py
