use_python
need_debian java default-jre-headless
pip install --quiet pyspark==4.3.0
pytest tools/interop/test_spark.py
