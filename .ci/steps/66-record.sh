use_python
need_conda torch pytorch-cpu=2.13 python=3.12
pytest tools/interop/test_record_*.py
