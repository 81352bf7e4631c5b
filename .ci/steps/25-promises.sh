use_python
pytest tools/interop/test_promises.py
