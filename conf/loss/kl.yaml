name: kl
