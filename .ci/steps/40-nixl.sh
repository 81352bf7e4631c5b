use_python
pytest tools/interop/test_nixl.py tools/interop/test_decoder.py
