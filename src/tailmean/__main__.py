from tailmean._cli import main

main()
