use_python
need_debian c++ g++
need_debian clpeak clpeak pocl-opencl-icd
need_debian clinfo clinfo ocl-icd-opencl-dev
need_conda torch pytorch-cpu=2.13 python=3.12
pytest tools/interop/test_opencl.py tools/interop/test_cuda{,_headers}.py
