use_python
need_debian c++ g++
need_conda torch pytorch-cpu=2.13 python=3.12
pytest tools/interop/test_support.py tools/interop/test_run{,_*}.py
