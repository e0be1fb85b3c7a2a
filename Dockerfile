# Airflow with hflow, for docker-compose.yaml. Add what your steps import at the end.
FROM apache/airflow:slim-3.3.2-python3.11

# A volume takes its owner from the folder that it is mounted on.
RUN mkdir -p /opt/airflow/config && chmod g+w /opt/airflow/config

COPY --chown=airflow:0 pyproject.toml constraints.txt README.md LICENSE /opt/hflow/
COPY --chown=airflow:0 hflow /opt/hflow/hflow
RUN pip install --no-cache-dir --constraint /opt/hflow/constraints.txt "/opt/hflow[celery,formats]"
