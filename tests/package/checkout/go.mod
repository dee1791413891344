module example.com/versitygw

go 1.19
