use_python
need_debian c++ g++
need_debian clpeak clpeak pocl-opencl-icd
need_debian clinfo clinfo ocl-icd-opencl-dev
pytest tools/interop/test_opencl*.py
