from kgd.training.diffks import train_diffks

if __name__ == "__main__":
    train_diffks()
