FROM toolcell-test:1
COPY toolcell /usr/bin/
CMD ["sleep", "infinity"]
