#!/bin/sh -e
# One BLAST search for each row of a table. blastp is in Debian's ncbi-blast+. The sequences are random ones.
pilotq run --batch blast --each samples.csv --name '{sample}' --time 1m --stdout 'hits/{name}.tsv' -- \
    blastp -query '{file}' -subject reference.fa -evalue '{cutoff}' -outfmt '6 qseqid sseqid pident'
pilotq jobs blast --csv > results.csv
cat hits/*.tsv
