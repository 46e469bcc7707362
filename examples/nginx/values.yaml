image: nginx:1.29
# What every request but the probe's gets.
answer: 200 "hello\n"
