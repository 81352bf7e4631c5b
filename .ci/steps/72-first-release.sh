use_python
pytest tools/interop/test_first_release.py
