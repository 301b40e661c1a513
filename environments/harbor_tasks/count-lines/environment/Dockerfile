FROM python:3.12-slim
WORKDIR /app
RUN printf 'INFO up\nERROR disk\nINFO retry\nERROR disk\nERROR net\n' > log.txt
